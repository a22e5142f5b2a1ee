"""Cases of subscripts on tensors with dynamic extents, for which MindSpore exports primitives of their own."""

from bench.mindspore.case import cases, f32, given, i32

OPERANDS = {
    "x": f32((2, 3), (3, 5), 4),
    "ids": i32((2, 3), 3, low=0, high=2),
    "order": given("int32", [1, 0], [-1, 1]),
}

READS = cases(
    "subscript",
    """
    x[ops.arange(x.shape[0]), ids.argmax(-1)]
    x[:, order], x[..., order], x[order, 1:], x[0, order]
    x[order, :, order], x[:, order, order], x[:, ::2, order], x[:, -2:, order]
    x[None, :, order], x[:, ids], x[ids, :, None, ids]
    x[:, [0, -1]], x[[1, 0], :, [3, 1]], x[..., [True, False, True, True]]
    x[x[:, 0, 0] > x[:, 0, 0].min(), 1:]
    x[::-1, order]  # as x[::-1][:, order]
    """,
    **OPERANDS,
)

ASSIGNMENTS = """
    y[..., :2] = x[..., 2:] * 2
    y[:, 0] = 1.0
    y[:, :, -1] = x[:, :, 1]
    y[1:] = 0
    y[-1:] = x[:1]
    y[::2] = x[0]
    y[2:] = 7.0
    y[:, 4:, 1] = 7.0
    y[..., 1] += 1
    y[:, 1:, ::2] = x[:, :-1, 1::2]
    y[:, order] = x[:, :2]
    y[order, ..., order] = x[:2, :, 0]
    y[order, order] = x[0, :2]
    y[ops.arange(x.shape[0]), ids[:, 0]] = 5.0
    y[:, None, 0] = x[:, None, 1]
    y[None, ..., 1] = x[None, ..., 0]
    y[:, False] = 1.0
    y[:, True] = 2.0
    y[x[:, 0, 0] > -9, 1] = 2.0
    y[:, :, 0::2] = x[:, :, 0::2].sin(); y[:, :, 1::2] = x[:, :, 1::2].cos(); y[:, -1, :] *= 2
    for i in range(x.shape[1]): y[:, i] = x[:, i] + y[:, i - 1]
"""
WRITES = cases(
    "subscript", [f"y = x * 1\n{line.strip()}\nreturn y" for line in ASSIGNMENTS.strip().split("\n")], **OPERANDS
)

# After such a subscript, MindSpore does not know the rank.
SECOND_SUBSCRIPTS = [
    "return y[..., 0], y[-1, ..., -1], y[..., order[0]]",
    "return y[..., 1:], y[:1, ..., :-1], y[..., ::-1], y[::-1, ..., 0, 1::2], y[..., :order[0]]",
    "return y[:, None], y[..., None], y[None, ..., None, 1]",
    "return y[:, order], y[..., order], y[None, order, ...], y[order, ..., 1:]",
    "y[..., :2] = 1.0\nreturn y",
    "y[:, 0] = y[:, 1]\nreturn y",
    "return nn.Dense(4, 3)(y), y.mean(1), ops.softmax(y), y.reshape(y.shape[0], -1), y @ y.swapaxes(1, 2)",
]
WITHOUT_RANK = cases("subscript", [f"y = x[:, order]\n{lines}" for lines in SECOND_SUBSCRIPTS], **OPERANDS)

SUBSCRIPTS = [*READS, *WRITES, *WITHOUT_RANK]
