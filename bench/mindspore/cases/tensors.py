"""Cases of the primitives that make, move and pick elements."""

from bench.mindspore.case import cases, f32, flags, given, i32, i64, weight

OPERANDS = {
    "x": f32(2, 3, 4),
    "y": f32(2, 3, 4),
    "big": f32(4, 5, 6, 7),
    "thin": f32(1, 3, 1, 4),
    "row": f32(4),
    "image": f32(2, 8, 4, 6),
    "table": weight(7, 5),
    "i": i32(2, 3, 4),
    "m": flags(2, 3, 4),
    "ids": i32(2, 5, low=0, high=3),
    "picks": i64(2, 3, 2, low=0, high=2),
    "back": given("int64", [-1, 0, -3]),
    "order": given("int32", [2, 0]),
    "pairs": given("int32", [[0, 2], [1, 0], [1, 1]]),
    "places": given("int64", [[[3, 0], [1, 2], [0, 1]], [[2, 3], [1, 0], [3, 1]]]),
}

SHAPES = cases(
    "shape",
    """
    x.reshape(4, -1), x.reshape(-1), ops.reshape(x, (2, 1, 12))
    x.view(6, 4), x.view_as(y.reshape(4, 6))
    nn.Flatten()(big), ops.Flatten()(x), ops.flatten(big, start_dim=1, end_dim=2)
    mint.flatten(big, 1, 2), mint.flatten(x), x.flatten(1)
    ops.expand_dims(x, 0), ops.expand_dims(x, -1), x.unsqueeze(2), mint.unsqueeze(x, -2)
    ops.squeeze(thin), ops.squeeze(thin, 2), ops.squeeze(thin, (0, -2))
    mint.squeeze(thin, 0), mint.squeeze(thin, 1), mint.squeeze(thin, (1, 2))  # as thin[0], thin * 1, thin[:, :, 0]
    ops.transpose(big, (2, 0, 3, 1)), ops.transpose(x, (-1, 0, 1)), x.T, x.swapaxes(0, 2), x.permute(1, 0, 2)
    mint.transpose(big, 1, -1), mint.permute(x, (2, 0, 1))
    mint.t(table) + row[0]  # as table.T + row[0]
    ops.broadcast_to(thin, (2, 3, 5, 4)), ops.broadcast_to(thin, (2, 2, -1, 2, -1))
    thin.expand_as(ops.zeros((2, 3, 2, 4))), mint.broadcast_to(row, (3, 4))
    ops.tile(x, (2, 1, 3)), ops.tile(row, (2, 2)), ops.tile(x, (2,))
    x.repeat(2, 1, 1, 3)  # as ops.tile(x, (2, 1, 1, 3))
    ops.repeat_elements(x, 2, 1)
    ops.repeat_interleave(x, 2, 1)
    mint.repeat_interleave(x, 3, -1), mint.repeat_interleave(x, 2)
      # as ops.repeat_elements(x, 3, 2), ops.repeat_elements(x.flatten(), 2)
    ops.concat((x, y, x), 1), ops.concat([x, y], -1), ops.cat((i,))
    ops.stack((x, y)), ops.stack([x, y, x], -1), ops.stack((i, i), 2)
    mint.stack((x, y), -2), mint.cat((x, y), 2)  # as ops.stack((x, y), -2), ops.cat((x, y), 2)
    ops.unstack(x, 1), ops.unstack(x, -1)
    mint.unbind(x, 1)  # as ops.unstack(x, 1)
    ops.Split(2, 2)(x), ops.Split(-2, 3)(x)
    ops.split(big, 3, -1), ops.split(big, [1, 4], 1), ops.chunk(big, 3, 1)
    mint.split(big, 3, -1), mint.split(big, [1, 4], 1)
    mint.chunk(big, 3, 1), mint.chunk(big, 4, 2)
    generated.Chunk()(big, 3, 1), generated.SplitTensor()(big, 3, -1)  # as ops.chunk(big, 3, 1), ops.split(big, 3, -1)
    generated.SplitWithSize()(big, (1, 4), 1)  # as ops.split(big, [1, 4], 1)
    ops.flip(x, (1,)), ops.flip(big, (0, -1))
    ops.roll(big, (2, -1), (1, 3))  # as ms.numpy.roll(big, (2, -1), (1, 3))
    mint.roll(x, 5), mint.roll(x, -7, 2)  # as ms.numpy.roll(x, 5), ms.numpy.roll(x, -7, 2)
    ms.numpy.roll(big, (2, -1), (1, 3))
    ops.tril(big), ops.tril(x, -1), ops.triu(big), ops.triu(x, 2), nn.Tril()(x, 1)
    mint.tril(x, 1), mint.triu(m, 1)  # as ops.tril(x, 1), ops.triu(m, 1)
    ops.DepthToSpace(2)(image)
    ops.SpaceToDepth(2)(image)
    nn.PixelShuffle(2)(image), nn.PixelUnshuffle(2)(image), nn.ChannelShuffle(4)(image)
    F.pixel_shuffle(image, 2)  # as ops.pixel_shuffle(image, 2)
    ops.meshgrid(row, x[0, :, 0], indexing='ij'), ops.meshgrid(row, x[0, :, 0], indexing='xy')
    """,
    **OPERANDS,
)

# With an ellipsis or a new axis, MindSpore's CPU kernel gives the documented shape but takes other elements.
SLICES = cases(
    "slice",
    """
    big[1:3], big[:, -1], big[..., 2], big[None, 1, ..., None], big[1, 2, 3, 4]
    big[::2, 1::3], big[::-1], big[:, 3:0:-2, :, -2:], big[:, 2:100], big[-100:2]
    ops.strided_slice(big, (1, 1, 1), (3, 4, 5), (1, 2, 1), 0b001, 0b100)
    ops.strided_slice(big, (2, 3), (0, 1), (-1, -1), 0b01, 0b10)
    ops.strided_slice(big, (1, 0, 2), (3, 0, 6), (1, 1, 2), 0, 0, 0b010)  # as big[1:3, ..., 2:6:2]
    ops.strided_slice(big, (1, 0, 2), (3, 0, 4), (1, 1, 1), 0, 0, 0, 0b010)  # as big[1:3, None, 2:4]
    ops.strided_slice(big, (1, -1, 2), (3, 0, 4), (1, 1, 1), 0, 0, 0, 0, 0b010)
    ops.strided_slice(big, (0, 1, 0, 2), (0, 2, 0, 0), (1, 1, 1, 1), 0, 0b1000, 0b0100, 0b0001, 0b0010)
      # as big[None, 1, ..., 2:]
    ops.slice(big, (1, 0, 2, 3), (2, 5, 1, -1))
    ops.narrow(big, 2, 1, 3)
    mint.narrow(big, -1, -4, 3)
    mint.select(big, 1, -2)  # as big[:, -2]
    generated.Narrow()(big, 1, -3, 2), generated.SliceExt()(big, 3, 1, -1, 2)  # as big[:, 2:4], big[..., 1:-1:2]
    generated.SliceExtView()(big, 3, 1, -1, 2) + 1  # as big[..., 1:-1:2] + 1
    """,
    **OPERANDS,
)

INDEXING = cases(
    "indexing",
    """
    ops.gather(table, ids, 0), ops.gather(x, ids, -1), ops.gather(x, Tensor(1), 1)
    ops.gather(x, ids, 1, 1)
    ops.gather(x, picks, 2, 2)
    nn.Embedding(7, 5)(ids), nn.Embedding(7, 5, padding_idx=1)(ids)
    nn.Embedding(7, 5, use_one_hot=True)(ids)
    F.embedding(ids, table), F.embedding(ids, table, 1)  # as table[ids], table[ids]
    ops.index_select(x, 1, order)
    mint.index_select(x, -1, order)  # as x[..., order]
    ops.gather_elements(x, 2, picks), ops.gather_elements(x, -3, places % 2)
    mint.gather(x, 1, picks)
    ops.gather_nd(x, pairs)
    x[:, order], x[:, back], table[ids]
    x[pairs[:, 0], pairs[:, 1]]
    x[:, [0, 2]], x[[1, 0], :, [3, 1]]
    x[m]
    ops.masked_select(x, m)
    ops.nonzero(m)
    ops.one_hot(ids, 4), ops.one_hot(ids, 3, Tensor(2.0), Tensor(-1.0), 1)
    ops.one_hot(back, 3, Tensor(1.0), Tensor(0.0), 0)
    F.one_hot(picks, 3)  # as ops.one_hot(picks, 3)
    ops.tensor_scatter_update(x, pairs, y[0])
    ops.tensor_scatter_add(x, pairs, y[0])
    ops.tensor_scatter_max(x, pairs, y[0]), ops.tensor_scatter_min(x, pairs, y[0])
    ops.tensor_scatter_mul(x, pairs, y[0])
    ops.scatter_nd(pairs, y[0], (2, 3, 4))
    ops.tensor_scatter_elements(x, places, y[..., :2], 2), ops.tensor_scatter_elements(x, picks, y[..., :2], 2, 'add')
    mint.scatter(x, 2, places, y[..., :2])
    mint.scatter(x, 2, places, y)  # as ops.tensor_scatter_elements(x, places, y[..., :2], 2)
    x.scatter(2, places, 1.5)  # as ops.tensor_scatter_elements(x, places, ops.ones((2, 3, 2)) * 1.5, 2)
    mint.scatter_add(x, 2, picks, y)  # as ops.tensor_scatter_elements(x, picks, y[..., :2], 2, 'add')
    F.embedding(ids, table, max_norm=1.0)  # refused: max_norm
    """,
    **OPERANDS,
)

FILLS = cases(
    "fill",
    """
    ops.ones_like(x) + y, ops.zeros_like(i), ops.full_like(x, 2.5)
    mint.ones_like(x, dtype=ms.int32), mint.zeros_like(x), mint.full_like(x, 2.5)
      # as x.int() * 0 + 1, x * 0, x * 0 + 2.5
    x.new_ones((2, 2)), x.new_zeros((3,))
    x.new_full((2,), 3), x.new_full((2,), 3, dtype=ms.int32)  # as ops.ones(2) * 3, ops.full((2,), 3, dtype=ms.int32)
    mint.empty_like(x).fill_(2.0), (x + 1).zero_() + x  # as x * 0 + 2, x * 1
    ops.ones((x.shape[0], 2), ms.int32), ops.zeros(x.shape), ops.full(x.shape, 1.5), ops.fill(ms.int32, x.shape, 3)
    mint.ones(x.shape), mint.zeros(x.shape, dtype=ms.bool_)
    mint.full(x.shape, 7), mint.full(x.shape, 0.5)  # as ops.full(x.shape, 7), ops.full(x.shape, 0.5, dtype=ms.float32)
    ops.arange(x.shape[0]), ops.arange(1, x.shape[1] * 2, 3), ops.range(x.shape[1], 0, -1)
    mint.arange(x.shape[1]), mint.arange(0, x.shape[1], 2, dtype=ms.float32)
      # as ops.arange(x.shape[1]), ops.arange(0, x.shape[1], 2).float()
    ops.eye(x.shape[1], 4, ms.float32)
    ops.linspace(Tensor(-1.0), Tensor(1.0), 5) + x[0, 0]
    mint.linspace(0, 2, x.shape[0])  # as ops.linspace(0.0, 2.0, x.shape[0])
    ops.triu(ops.ones((x.shape[1], x.shape[1])), 1)
    ops.TensorShape()(x), ops.tuple_to_array((2, 3)) * x.shape[0]
    ops.Rank()(ops.squeeze(x)) + x
    sequence_ops.TupleToTensor()(x.shape, ms.int32), sequence_ops.TensorToTuple()(ops.TensorShape()(x))[1] + x
    x * generated.ScalarUadd()(x.shape[0]), x * bool(x.shape[0] - 2)
    x * generated.ScalarBool()(x.shape[0] - 2)
    x * generated.ScalarMax()(x.shape[0], 3), x * generated.ScalarMin()(x.shape[1], 5)
    ops.scalar_to_tensor(x.shape[1] - x.shape[0], ms.int32), ops.scalar_to_tensor(x.shape[1] / 2)
    x * (-x.shape[0] // 2), x * (-x.shape[1] % 3)
    x * float(x.shape[0]), x * int(x.shape[1] * 0.7), x * x.size, x * len(x)
    x * (x.shape[0] == 2), x * (x.shape[0] != 2), x * (x.shape[1] <= 4), x * (x.shape[1] >= 5), x * (x.shape[1] < 5)
    """,
    x=f32((2, 5), (7, 4)),
    y=f32(1, 1),
    i=i32((2, 5), 3),
)

PADS = cases(
    "pad",
    """
    ops.Pad(((0, 1), (2, 0), (1, 3)))(x), nn.Pad(((0, 0), (0, 0), (1, 2), (3, 0)))(image)
    nn.Pad(((0, 0), (0, 0), (1, 2), (3, 0)), 'REFLECT')(image), nn.Pad(((1, 0), (1, 2), (3, 0)), 'SYMMETRIC')(x)
    ops.pad(x, (1, 2)), ops.pad(image, (1, 2, 3, 0), value=1.5), ops.pad(i, (0, 1, 2, 0, 1, 1), value=7)
    ops.pad(image, (-1, 2, 1, -2))
    ops.pad(image, (1, 2, 3, 0), 'reflect'), ops.pad(image, (1, 2, 3, 0), 'replicate'), ops.pad(x, (2, 1), 'reflect')
    ops.pad(image, (1, 2, 3, 0), 'circular')
    nn_ops.PadV3('constant', False)(image, Tensor([1, 2, 3, 0]), Tensor(0.5))
    nn.ConstantPad2d((1, 2, 0, 1), 0.5)(image), nn.ZeroPad2d(1)(image)
    nn.ReflectionPad2d((1, 2, 0, 1))(image), nn.ReplicationPad2d((1, 2, 0, 1))(image), nn.ReflectionPad1d(2)(x)
    F.pad(image, (1, 2, -1, 0), value=1.5)  # as ops.pad(image, (1, 2, -1, 0), value=1.5)
    F.pad(image, (1, 2, 3, 0), 'reflect')  # as ops.pad(image, (1, 2, 3, 0), 'reflect')
    F.pad(image, (1, 2, 3, 0), 'replicate')  # as ops.pad(image, (1, 2, 3, 0), 'replicate')
    F.pad(x, (1, 2), 'reflect'), F.pad(x, (1, 2), 'replicate')
      # as ops.pad(x, (1, 2), 'reflect'), ops.pad(x, (1, 2), 'replicate')
    """,
    **OPERANDS,
)

TENSORS = [*SHAPES, *SLICES, *INDEXING, *FILLS, *PADS]
