"""Cases of convolutions, pools, normalisations, resizing and recurrent layers."""

from bench.mindspore.case import cases, f32, flags, given, weight

OPERANDS = {
    "line": f32(2, 4, 11),
    "x": f32(2, 4, 9, 10),
    "volume": f32(1, 4, 5, 6, 7),
    "scan": f32(1, 4, (2, 3), (3, 4), (4, 2)),
    "awkward": f32(1, 2, 14, 2),  # At some sizes, float32 misses its nearest pixels.
    "flat": f32(3, 4),
    "faint": f32(2, 4, 3, 6, low=-3e-3, high=3e-3),
    "w1": weight(6, 2, 3),
    "w2": weight(6, 2, 3, 2),
    "w3": weight(6, 4, 2, 3, 2),
    "back": weight(4, 6, 3, 2),
    "b": weight(6),
    "gain": weight(4, low=0.5),
    "shift": weight(4),
    "grid": f32(2, 5, 6, 2, low=-1.3, high=1.3),
}

CONVOLUTIONS = cases(
    "convolution",
    """
    nn.Conv2d(4, 6, 3)(x), nn.Conv2d(4, 6, (2, 4), has_bias=True)(x), nn.Conv2d(4, 6, 3, 2)(x)
    nn.Conv2d(4, 6, (3, 2), (2, 1), 'valid', dilation=(1, 3))(x), nn.Conv2d(4, 6, 3, (1, 3), dilation=2)(x)
    nn.Conv2d(4, 6, 3, 1, 'pad', (0, 1, 2, 3))(x), nn.Conv2d(4, 6, 5, 2, 'pad', 2)(x)
    nn.Conv2d(4, 6, 3, group=2)(x), nn.Conv2d(4, 4, 3, 2, group=4)(x), nn.Conv2d(4, 8, 3, group=4)(x)
    ops.Conv2D(6, (3, 2), pad_mode='same', group=2)(x, w2), ops.conv2d(x, w2, b, 2, 'pad', (1, 2), 1, 2)
    nn.Conv1d(4, 6, 4, 2, has_bias=True)(line), nn.Conv1d(4, 6, 3, 1, 'pad', 2, 2, 2)(line)
    nn.Conv3d(4, 6, (2, 3, 2), (1, 2, 2), has_bias=True)(volume)
    nn.Conv3d(4, 6, 3, 1, 'pad', (0, 1, 2, 0, 1, 1))(volume)
    nn.Conv3d(4, 6, 2, 1, 'valid', dilation=(1, 2, 2))(volume)
    nn.Conv2dTranspose(4, 6, 3, 2)(x), nn.Conv2dTranspose(4, 6, (2, 5), (3, 2), has_bias=True)(x)
    nn.Conv2dTranspose(4, 6, 2, 2, 'valid')(x), nn.Conv2dTranspose(4, 6, (2, 3), 3, 'valid')(x)
    nn.Conv2dTranspose(4, 6, 4, 2, 'pad', (1, 0, 2, 1))(x), nn.Conv2dTranspose(4, 6, 3, 1, 'pad', 1, dilation=2)(x)
    nn.Conv2dTranspose(4, 6, 3, 2, 'pad', 1, output_padding=1)(x)
    nn.Conv2dTranspose(4, 6, 3, 2, group=2)(x), nn.Conv2dTranspose(4, 4, 4, 2, 'pad', 1, group=4)(x)
    nn.Conv1dTranspose(4, 6, 4, 2, 'pad', 1, has_bias=True)(line), nn.Conv1dTranspose(4, 6, 3, 2)(line)
    nn.Conv3dTranspose(4, 3, 2, 2, 'valid')(volume), nn.Conv3dTranspose(4, 3, 3, 2, 'pad', 1, output_padding=1)(volume)
    nn.Conv3dTranspose(4, 3, 3, 2)(volume)
    nn.Conv3dTranspose(4, 3, (2, 3, 4), 3, 'valid')(scan), nn.Conv3dTranspose(4, 3, (2, 3, 4), 3)(scan)
    nn.Conv3dTranspose(4, 3, 3, 2, 'pad', 1, output_padding=1)(scan)
    F.conv2d(x, w2, b, 2, (1, 2), 1, 2)  # as ops.conv2d(x, w2, b, 2, 'pad', (1, 2), 1, 2)
    F.conv2d(x, w2, None, 1, 'same', (2, 1), 2)  # as ops.conv2d(x, w2, None, 1, 'same', 0, (2, 1), 2)
    F.conv2d(x, w2, b, 2, 'valid', 1, 2)  # as ops.conv2d(x, w2, b, 2, 'valid', 0, 1, 2)
    F.conv2d(x[0], w2, b, groups=2)  # as ops.conv2d(x, w2, b, groups=2)[0]
    F.conv1d(line, w1, b, 2, 1, 1, 2)  # as ops.conv1d(line, w1, b, 2, 'pad', 1, 1, 2)
    F.conv1d(line, w1, b, 1, 'same', 1, 2)  # as ops.conv1d(line, w1, b, 1, 'same', 0, 1, 2)
    F.conv3d(volume, w3, b, 2, 1)  # as ops.conv3d(volume, w3, b, 2, 'pad', 1)
    F.conv3d(volume, w3, b, 1, 'same')  # as ops.conv3d(volume, w3, b, 1, 'same')
    generated.Convolution()(x, back, None, 2, 0, 1, True)
      # as ops.Conv2DTranspose(4, (3, 2), stride=2)(x, back, (2, 6, 19, 20))
    F.conv_transpose2d(x, back, b, 2, 1, 1)
      # as ops.Conv2DTranspose(4, (3, 2), 'pad', (1, 0, 1, 0), stride=2)(x, back, (2, 6, 18, 19)) + b[:, None, None]
    nn.Unfold([1, 2, 3, 1], [1, 2, 1, 1], [1, 1, 2, 1])(x)
      # as ops.unfold(x, (2, 3), (1, 2), 0, (2, 1)).reshape(2, 4, 6, 4, 6).swapaxes(1, 2).reshape(2, 24, 4, 6)
    ops.unfold(x, (2, 3), (2, 1), 1, (1, 2))
    F.unfold(x, (2, 3), (2, 1), 1, (1, 2))  # as ops.unfold(x, (2, 3), (2, 1), 1, (1, 2))
    """,
    **OPERANDS,
)

POOLS = cases(
    "pool",
    """
    nn.MaxPool2d(2, 2)(x), nn.MaxPool2d((3, 2), (1, 3))(x), nn.MaxPool2d(3, 2, 'same')(x), nn.MaxPool2d(2, 1, 'same')(x)
    nn.AvgPool2d(2, 2)(x), nn.AvgPool2d((3, 2), (1, 3))(x), nn.AvgPool2d(3, 2, 'same')(x), nn.AvgPool2d(4, 1, 'same')(x)
    nn.MaxPool2d(3, 2, 'pad', 1)(x), nn.MaxPool2d(3, 2, 'pad', (1, 0), ceil_mode=True)(x)
    nn.MaxPool2d(2, 1, 'pad', 1, 2)(x)
    nn.MaxPool2d(2, 2, 'pad', 1, ceil_mode=True)(x)
    ops.max_pool2d(x, 3, 2, 1)
    ops.max_pool2d(x, 3, 2, 1, return_indices=True)
    nn.AvgPool2d(3, 2, 'pad', 1)(x), nn.AvgPool2d(3, 2, 'pad', 1, count_include_pad=False)(x)
    nn.AvgPool2d(3, 2, 'pad', 1, ceil_mode=True)(x), nn.AvgPool2d(2, 2, 'pad', 0, True, False)(x)
    nn.AvgPool2d(3, 2, 'pad', 1, divisor_override=5)(x)
    ops.avg_pool2d(x, 3, 2, 1), ops.avg_pool2d(x, (2, 3), 1)
    nn.MaxPool1d(3, 2)(line), nn.MaxPool1d(3, 2, 'pad', 1)(line), nn.AvgPool1d(3, 2, 'same')(line)
    nn.MaxPool3d(2, 2)(volume), nn.MaxPool3d(3, 2, 'same')(volume), nn.MaxPool3d(3, 2, 'pad', 1)(volume)
    nn.AvgPool3d(2, 2)(volume), nn.AvgPool3d(3, 2, 'same')(volume), nn.AvgPool3d(3, 2, 'pad', 1)(volume)
    F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, ceil_mode=True)
      # as ops.max_pool2d(x, 3, 2, 1), ops.max_pool2d(x, 2, ceil_mode=True)
    F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 2)  # as ops.avg_pool2d(x, 3, 2, 1), ops.avg_pool2d(x, 2, 2)
    F.avg_pool2d(x, 3, 2, 1, True, False)  # as ops.avg_pool2d(x, 3, 2, 1, True, False)
    F.avg_pool1d(line, 3, 2, 1)  # as ops.avg_pool1d(line, 3, 2, 1)
    F.max_pool2d(x, 3, 2, 1, return_indices=True)  # as ops.max_pool2d(x, 3, 2, 1, return_indices=True)
    ops.max_pool3d(volume, 3, 2, 1, return_indices=True)
    ops.MaxPool3D(3, 2, 'pad', 1, True)(volume)
    nn.AdaptiveAvgPool2d(1)(x), nn.AdaptiveAvgPool2d((3, 5))(x), nn.AdaptiveAvgPool2d((None, 1))(x)
    nn.AdaptiveAvgPool2d((4, 7))(x), nn.AdaptiveAvgPool2d(12)(x)
    nn.AdaptiveMaxPool2d(1)(x), nn.AdaptiveMaxPool2d((3, 5))(x)
    nn.AdaptiveMaxPool2d((4, 7))(x)
    nn.AdaptiveAvgPool1d(1)(line), nn.AdaptiveMaxPool1d(1)(line)
    nn.AdaptiveAvgPool3d(1)(volume), nn.AdaptiveAvgPool3d((2, 3, 4))(volume)
    F.adaptive_avg_pool2d(x, (1, 4))  # as ops.adaptive_avg_pool2d(x, (1, 4))
    F.adaptive_avg_pool1d(line, 3)  # as ops.adaptive_avg_pool2d(line, (4, 3))
    """,
    **OPERANDS,
)

NORMS = cases(
    "norm",
    """
    nn.BatchNorm2d(4)(x), nn.BatchNorm2d(4, 0.1)(x), nn.BatchNorm2d(4, affine=False)(x)
    nn.BatchNorm1d(4)(flat), nn.BatchNorm1d(4)(line), nn.BatchNorm3d(4)(volume)
    ops.BatchNorm()(faint, gain, shift * 0, shift * 1e-3, gain * 1e-5)[0]
    nn.BatchNorm2d(4, use_batch_statistics=True)(x)  # refused: training
    F.batch_norm(x, shift, gain, gain, shift, eps=0.1)  # as ops.batch_norm(x, shift, gain, gain, shift, eps=0.1)
    F.batch_norm(x, shift, gain)  # as ops.batch_norm(x, shift, gain, gain / gain, shift * 0)
    nn.LayerNorm([10])(x), nn.LayerNorm([9, 10], 2, 2)(x)
    nn.LayerNorm([6])(faint), nn.LayerNorm([6], epsilon=1e-5)(faint)
    nn.LayerNorm([10], 1, -1)(x)
    ops.LayerNorm(1, 1)(flat, gain, shift)
    F.layer_norm(faint[..., :4], (4,), gain, shift)  # as ops.LayerNorm(3, 3, 1e-5)(faint[..., :4], gain, shift)[0]
    F.layer_norm(x, (9, 10))  # as ops.LayerNorm(2, 2, 1e-5)(x, ops.ones((9, 10)), ops.zeros((9, 10)))[0]
    nn.GroupNorm(2, 4)(x), nn.GroupNorm(1, 4)(line)
    nn.GroupNorm(4, 4, 1e-6)(faint), nn.GroupNorm(2, 4, affine=False)(x)
    F.group_norm(x, 2)
    nn_ops.InstanceNorm()(faint, gain, shift, gain, shift)[0]  # as F.group_norm(faint, 4, gain, shift)
    ops.rms_norm(flat, gain, 0.1)[0]  # as flat * ops.rsqrt((flat * flat).mean(-1, True) + 0.1) * gain
    ops.LRN(1, 2.0, 0.3, 0.75)(x)
    """,
    **OPERANDS,
)

RESIZING = cases(
    "resize",
    """
    ops.ResizeNearestNeighbor((18, 20))(x), ops.ResizeNearestNeighbor((13, 7))(x)
    ops.ResizeNearestNeighbor((17, 7), True)(x)
    ops.ResizeNearestNeighbor((46, 82))(awkward), ops.ResizeNearestNeighbor((23, 83), True)(awkward)
    generated.ResizeNearestNeighborV2()(awkward, (46, 82)), generated.ResizeNearestNeighborV2(True)(awkward, (23, 83))
    generated.ResizeNearestNeighborV2(False, True)(awkward, (23, 41))
    ops.interpolate(awkward, (46, 82)), F.interpolate(awkward, (46, 82))
    generated.ResizeNearestNeighborV2()(x, (13, 7)), generated.ResizeNearestNeighborV2(True)(x, (17, 4))
    generated.ResizeNearestNeighborV2(False, True)(x, (13, 5))
    ops.ResizeBilinearV2()(x, (13, 7)), ops.ResizeBilinearV2(True)(x, (13, 7))
    ops.ResizeBilinearV2(False, True)(x, (13, 7))
    ops.interpolate(x, (13, 7)), ops.interpolate(line, 20), ops.interpolate(x, (18, 5), mode='nearest-exact')
    ops.interpolate(x, (18, 20), mode='bilinear'), ops.interpolate(x, (1, 7), mode='bilinear', align_corners=True)
    ops.interpolate(x, scale_factor=2.0, recompute_scale_factor=True)
    ops.interpolate(line, 20, mode='linear'), ops.interpolate(line, 7, mode='linear', align_corners=True)
    ops.interpolate(x, (13, 7), mode='bicubic', align_corners=True)
    ops.interpolate(x, (13, 7), mode='bicubic')
    ops.interpolate(x, (3, 5), mode='area')
    ops.interpolate(volume, (7, 12, 4)), ops.interpolate(volume, scale_factor=2.0)
    ops.interpolate(volume, (7, 12, 4), mode='trilinear'), ops.interpolate(volume, (7, 9, 4), None, 'trilinear', True)
    F.interpolate(x, (13, 7)), F.interpolate(x, scale_factor=1.7), F.interpolate(line, scale_factor=2.0)
    F.interpolate(x, (13, 7), mode='bilinear'), F.interpolate(x, (13, 7), mode='bilinear', align_corners=True)
      # as ops.ResizeBilinearV2(False, True)(x, (13, 7)), ops.ResizeBilinearV2(True)(x, (13, 7))
    F.interpolate(x, scale_factor=2.0, mode='bilinear')  # as ops.interpolate(x, (18, 20), mode='bilinear')
    F.interpolate(x, (17, 37), mode='bicubic', align_corners=True)  # as ops.ResizeBicubic(True)(x, (17, 37))
    F.interpolate(x, (3, 2), mode='bicubic')  # as x[..., 1::3, 2::5]
    ops.interpolate(volume, scale_factor=1.7, mode='trilinear')
    ops.interpolate(volume, scale_factor=1.7, mode='trilinear', align_corners=True)
    F.interpolate(line, 20, mode='linear')  # as ops.interpolate(line, 20, mode='linear')
    ops.grid_sample(x, grid), ops.grid_sample(x, grid, align_corners=True)
    ops.grid_sample(x, grid, 'nearest', 'border'), ops.grid_sample(x, grid, 'bilinear', 'reflection')
    """,
    **OPERANDS,
)

SEQUENCES = cases(
    "sequence",
    """
    nn.LSTM(4, 5)(t)
    nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True)(t)
    nn.LSTM(4, 5, has_bias=False)(t, (h, h * 0.5))
    nn.LSTM(4, 5, bidirectional=True)(t, None, lengths)
    ops.LSTM(4, 5, 1, True, False, 0.0)(t, h, h * 0.5, packed)[:3]
    nn.GRU(4, 5)(t, h)
    nn.GRU(4, 5, 2, batch_first=True, bidirectional=True)(t)
    nn.RNN(4, 5)(t)
    nn.LSTMCell(4, 5)(t[0], (h[0], h[0])), nn.GRUCell(4, 5)(t[0], h[0]), nn.RNNCell(4, 5)(t[0], h[0])
    ops.reverse_sequence(t, lengths, 0, 1)
    nn.MultiheadAttention(4, 2)(t, t * 0.5, t + 1, attn_mask=ops.triu(mask, 1))
    nn.TransformerDecoderLayer(4, 2, 8, norm_first=True)(t, t * 0.5, ops.triu(mask, 1))
    """,
    t=f32(6, 3, 4),
    h=f32(1, 3, 5),
    packed=weight(200 + 20, 1, 1),
    lengths=given("int32", [6, 2, 4]),
    mask=flags(6, 6),
)

LAYERS = [*CONVOLUTIONS, *POOLS, *NORMS, *RESIZING, *SEQUENCES]
