"""The rows, at the sizes of real models. A type that ONNX Runtime refuses for an operator gets no row."""

from collections.abc import Iterator

import numpy as np

from bench.cache import Array
from bench.operators.case import (
    BOOL,
    DTYPES,
    F32,
    FLOATS,
    I64,
    OPSET,
    U8,
    Case,
    Like,
    f32,
    indices,
    onnx_type,
    rows,
    tensor,
    weights,
)

HIDDEN = (1, 384, 768)  # BERT's activations.
MAP = (1, 64, 56, 56)  # ResNet's.
X = tensor(*HIDDEN)
IMAGE = tensor(*MAP)
POSITIVE = tensor(*HIDDEN, low=1, high=100)
MASK = tensor(*HIDDEN, dtype=BOOL)
INTEGERS = (U8, I64)


def elementwise() -> Iterator[Case]:
    yield from rows("Abs Neg Sign Ceil Floor Round Relu Shrink IsNaN IsInf Not BitwiseNot", X)
    yield from rows("Exp Erf Sin Cos Tan Atan Sinh Cosh Tanh Asinh Sigmoid Softplus Softsign", X, dtypes=FLOATS)
    yield from rows("Elu Selu Celu LeakyRelu ThresholdedRelu HardSigmoid HardSwish Mish Gelu", X, dtypes=FLOATS)
    yield from rows("Swish", X, dtypes=FLOATS, opset=24)
    yield from rows("Sqrt Reciprocal Log Acosh", POSITIVE, dtypes=FLOATS)
    yield from rows("Asin Acos Atanh", tensor(*HIDDEN, low=-0.99, high=0.99), dtypes=FLOATS)
    yield from rows("Add Sub Mul Min Max Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor", X, X)
    yield from rows("BitwiseAnd BitwiseOr BitwiseXor", X, X, dtypes=INTEGERS)
    yield from rows("Sum Mean", X, X, X, dtypes=FLOATS)
    yield from rows("Div", X, POSITIVE)
    yield from rows("Mod", X, POSITIVE, dtypes=INTEGERS)
    yield from rows("Mod:fmod", X, POSITIVE, dtypes=FLOATS, fmod=1)
    yield from rows("BitShift", X, tensor(*HIDDEN, low=0, high=8), dtypes=[U8], direction="RIGHT")
    yield from rows("Pow", POSITIVE, Like(1.5), dtypes=FLOATS)
    yield from rows("Pow:square", X, Like(2))
    yield from rows("Add:bias Greater:bias", X, tensor(768))
    yield from rows("Sub:pixel", tensor(480, 640, 3), tensor(3))
    yield from rows("Equal:outer", tensor(512, 1), tensor(1, 512))
    yield from rows("PRelu", IMAGE, weights(64, 1, 1), dtypes=FLOATS)
    yield from rows("Clip", X, Like(1), Like(100))
    yield from rows("Where", MASK, X, X)
    yield from rows("Where:mask", tensor(1, 1, 192, 192, dtype=BOOL), tensor(1, 12, 192, 192), Like(0))
    for to in (*DTYPES, "int32", "float16"):
        others = [dtype for dtype in DTYPES if dtype != to]
        yield from rows(f"Cast:to_{to}", tensor(*HIDDEN, low=0), dtypes=others, to=onnx_type(to))
    yield from rows("CastLike", X, f32(0), dtypes=INTEGERS)


def reductions() -> Iterator[Case]:
    small = tensor(*HIDDEN, low=0, high=2)
    yield from rows("ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare", X, [-1])
    yield from rows("ReduceSum:channels ReduceMax:channels", IMAGE, [1])
    yield from rows("ReduceSum:all ReduceMin:all", small)
    yield from rows("ReduceMean:pixels", tensor(480, 640, 3), [0, 1], dtypes=FLOATS)
    yield from rows("ReduceProd", tensor(4096, 64, low=1, high=2), [-1])
    yield from rows("ReduceLogSum ReduceLogSumExp", small, [-1], dtypes=FLOATS)
    yield from rows("ArgMax ArgMin", tensor(8, 32000), axis=-1)
    yield from rows("ArgMax:channels", tensor(1, 21, 128, 128), axis=1)
    yield from rows("ArgMax:pixels", tensor(1, 128, 128, 21), axis=-1)
    yield from rows("ReduceSum:points ReduceMax:points", tensor(100000, 3), [-1], dtypes=FLOATS)
    yield from rows("LpNormalization:points", tensor(100000, 3), dtypes=[F32])
    yield from rows("CumSum", X, np.array(-1))
    yield from rows("CumSum:rows", X, np.array(1))
    yield from rows("CumProd", tensor(4096, 64, low=1, high=2), np.array(-1), opset=26)
    yield from rows("TopK", tensor(8, 32000), [50], outputs=2)
    yield from rows("TopK:experts", tensor(2048, 64), [4], outputs=2)
    yield from rows("TopK:sort", tensor(4, 8400), [8400], outputs=2)
    yield from rows("Softmax LogSoftmax Hardmax LpNormalization", X, dtypes=FLOATS)
    yield from rows("Softmax:channels LpNormalization:channels", IMAGE, dtypes=FLOATS, axis=1)
    yield from rows("LayerNormalization", X, weights(768), weights(768), dtypes=FLOATS)
    yield from rows("RMSNormalization", X, weights(768), dtypes=FLOATS, opset=23)
    yield from rows("SimplifiedLayerNormalization", X, weights(768), dtypes=FLOATS, opset=16)
    channel = weights(64, low=0.5, high=2)
    yield from rows("InstanceNormalization", IMAGE, channel, channel, dtypes=FLOATS)
    yield from rows("GroupNormalization", IMAGE, channel, channel, dtypes=FLOATS, num_groups=8)
    yield from rows("BatchNormalization", IMAGE, channel, channel, channel, channel, dtypes=FLOATS)
    yield from rows("MeanVarianceNormalization", IMAGE, dtypes=FLOATS)
    yield from rows("LRN", IMAGE, dtypes=FLOATS, size=5)
    losses = "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"
    yield from rows(losses, tensor(256, 1000), indices(256, below=1000), dtypes=FLOATS)


def permutations(_: str) -> Array:
    return np.random.default_rng(0).permuted(np.tile(np.arange(768), (1, 384, 1)), axis=-1)


def movement() -> Iterator[Case]:
    yield from rows("Identity Flatten Dropout", X, dtypes=[F32])
    yield from rows("Reshape", X, [384, 12, 64])
    yield from rows("Squeeze Unsqueeze", X, [0], dtypes=[F32])
    yield from rows("Shape Size", X, dtypes=[F32])
    yield from rows("BitCast", X, dtypes=[F32], opset=26, to=onnx_type("int32"))
    yield from rows("Transpose", tensor(1, 384, 12, 64), perm=[0, 2, 1, 3])
    yield from rows("Transpose:matrix", X, perm=[0, 2, 1])
    yield from rows("Transpose:to_planes", tensor(1, 320, 320, 3), perm=[0, 3, 1, 2])
    yield from rows("Transpose:to_pixels", tensor(1, 3, 320, 320), perm=[0, 2, 3, 1])
    yield from rows("Concat", IMAGE, IMAGE, axis=1)
    yield from rows("Concat:last", tensor(8400, 4), tensor(8400, 1), tensor(8400, 1), axis=-1)
    yield from rows("Split", X, outputs=3, axis=-1, num_outputs=3)
    yield from rows("Slice", IMAGE, [4, 4], [52, 52], [2, 3])
    yield from rows("Slice:step", tensor(1, 3, 640, 640), [0, 0], [640, 640], [2, 3], [2, 2])
    yield from rows("Slice:flip", tensor(320, 320, 3), [-1], [-4], [2], [-1])
    yield from rows("Expand", tensor(1, 1, 1, 512), [1, 1, 512, 512])
    yield from rows("Tile", tensor(1, 96, 192), [1, 4, 4])
    yield from rows("Pad", IMAGE, [0, 0, 1, 1, 0, 0, 1, 1])
    yield from rows("Pad:reflect", IMAGE, [0, 0, 3, 3, 0, 0, 3, 3], mode="reflect")
    yield from rows("CenterCropPad", tensor(360, 480, 3), [320, 320, 3])
    yield from rows("DepthToSpace SpaceToDepth", IMAGE, blocksize=2)
    yield from rows("Trilu", tensor(512, 512), upper=0)
    yield from rows("ReverseSequence", tensor(128, 8, 256), indices(8, below=128))
    yield from rows("Col2Im", tensor(1, 288, 1024), [32, 32], [3, 3], pads=[1, 1, 1, 1])
    yield from rows("EyeLike", tensor(512, 512))
    yield from rows("ConstantOfShape", lambda _: np.array(HIDDEN), dtypes=[F32])
    yield from rows("Range", lambda dtype: np.array(0, dtype), Like(100000), Like(1), dtypes=(*FLOATS, I64))
    yield from rows("OneHot", indices(256, below=1000), [1000], Like([0, 1]))


def indexing() -> Iterator[Case]:
    yield from rows("Gather", tensor(2000, 768), indices(1, 384, below=2000))
    yield from rows("Gather:columns", X, indices(256, below=768), axis=-1)
    yield from rows("Gather:table", weights(256), indices(480, 640, below=256))
    yield from rows("GatherElements", X, indices(*HIDDEN, below=768), axis=-1)
    yield from rows("GatherND", tensor(512, 512), indices(50000, 2, below=512))
    yield from rows("ScatterElements", X, permutations, X, axis=-1)
    yield from rows("Scatter", X, permutations, X, dtypes=[F32], opset=10, axis=2)
    yield from rows(
        "ScatterElements:add", tensor(1000, 64), indices(4000, 64, below=1000), tensor(4000, 64), reduction="add"
    )
    yield from rows("ScatterND", tensor(4096, 64), lambda _: np.arange(0, 4096, 4)[:, None], tensor(1024, 64))
    yield from rows("TensorScatter", tensor(1, 8, 512, 64), tensor(1, 8, 1, 64), indices(1, below=512), opset=24)
    yield from rows("NonZero", tensor(512, 512, low=0, high=2))
    yield from rows("Compress", tensor(262144), tensor(262144, dtype=BOOL))
    yield from rows("Compress:rows", tensor(8400, 84), tensor(8400, dtype=BOOL), axis=0)
    yield from rows("Unique", lambda dtype: tensor(20000, dtype=I64).make(dtype, 0).astype(dtype), outputs=4)


def boxes(count: int, side: float) -> Array:
    random = np.random.default_rng(0)
    corners = random.uniform(0, 0.7 * side, (count, 2))
    return f32(np.hstack([corners, corners + random.uniform(0.05 * side, 0.3 * side, (count, 2))]))


def images() -> Iterator[Case]:
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    for name, outputs in [("MaxPool AveragePool LpPool", 1), ("MaxPool:indices", 2)]:
        yield from rows(name, IMAGE, dtypes=DTYPES, outputs=outputs, opset=OPSET, slack=0, **window)
    yield from rows("GlobalAveragePool GlobalMaxPool GlobalLpPool", IMAGE)
    places = np.arange(64 * 56 * 56).reshape(MAP)[:, :, ::2, ::2].copy()
    yield from rows("MaxUnpool", tensor(1, 64, 28, 28), lambda _: places, kernel_shape=[2, 2], strides=[2, 2])
    # ONNX Runtime truncates a blend of integers, which ONNX's reference rounds.
    planes, pixels = tensor(1, 3, 480, 640), tensor(1, 480, 640, 3)
    yield from rows("Resize:nearest", tensor(1, 64, 40, 40), None, f32([1, 1, 2, 2]))
    yield from rows("Resize:nearest_nhwc", pixels, None, None, [1, 320, 320, 3])
    yield from rows("Resize:linear", planes, None, None, [1, 3, 224, 224], slack=1, mode="linear")
    yield from rows("Resize:linear_nhwc", pixels, None, None, [1, 224, 224, 3], slack=1, mode="linear")
    yield from rows("Resize:linear_up", tensor(1, 21, 32, 32), None, f32([1, 1, 4, 4]), slack=1, mode="linear")
    yield from rows("Resize:cubic", planes, None, None, [1, 3, 112, 112], dtypes=[F32], mode="cubic")
    yield from rows("Resize:antialias", planes, None, None, [1, 3, 224, 224], slack=1, mode="linear", antialias=1)
    yield from rows("Upsample", tensor(1, 64, 40, 40), f32([1, 1, 2, 2]), dtypes=[F32, U8], opset=9)
    yield from rows("GridSample", tensor(1, 32, 64, 64), tensor(1, 64, 64, 2, low=-1.1, high=1.1), dtypes=FLOATS)
    yield from rows(
        "GridSample:grey", tensor(1, 1, 256, 256), tensor(1, 256, 256, 2, low=-1.1, high=1.1), dtypes=FLOATS
    )
    yield from rows("AffineGrid", tensor(1, 2, 3), [1, 3, 256, 256], dtypes=FLOATS)
    features = tensor(1, 64, 50, 50)
    for mode in ("avg", "max"):
        yield from rows(
            f"RoiAlign:{mode}",
            features,
            lambda dtype: boxes(50, 50).astype(dtype),
            indices(50, below=1),
            dtypes=FLOATS,
            mode=mode,
            output_height=7,
            output_width=7,
            sampling_ratio=2,
        )
    regions = np.pad(boxes(50, 50), [(0, 0), (1, 0)])
    yield from rows("MaxRoiPool", features, lambda _: regions, dtypes=[F32], pooled_shape=[7, 7])
    for name, classes, lowest in [("NonMaxSuppression", 1, 0.0), ("NonMaxSuppression:classes", 80, -20.0)]:
        scores = tensor(1, classes, 8400, low=lowest, high=1)
        yield from rows(name, lambda _: boxes(8400, 640)[None], scores, [100], f32([0.45]), f32([0.25]), dtypes=[F32])


def products() -> Iterator[Case]:
    yield from rows("MatMul", tensor(64, 384), weights(384, 384))
    yield from rows("MatMul:vector", tensor(1, 768), weights(768, 768))
    yield from rows("Gemm", tensor(64, 384), weights(384, 384), weights(384), transB=1)
    yield from rows("Einsum", tensor(4, 128, 64), tensor(4, 128, 64), equation="hqd,hkd->hqk")
    yield from rows("Det", tensor(1000, 4, 4))
    small = tensor(1, 64, 28, 28)
    yield from rows("Conv", small, weights(64, 64, 3, 3), dtypes=FLOATS, pads=[1, 1, 1, 1])
    yield from rows("ConvTranspose", small, weights(64, 32, 2, 2), dtypes=FLOATS, strides=[2, 2])
    offsets = tensor(1, 18, 28, 28)
    yield from rows(
        "DeformConv", tensor(1, 32, 28, 28), weights(32, 32, 3, 3), offsets, dtypes=FLOATS, pads=[1, 1, 1, 1]
    )
    for name, gates in [("RNN", 1), ("GRU", 3), ("LSTM", 4)]:
        matrix = weights(1, gates * 128, 128, low=-0.1, high=0.1)
        yield from rows(name, tensor(50, 1, 128), matrix, matrix, dtypes=[F32], hidden_size=128)
    heads = tensor(1, 4, 128, 64, low=-1, high=1)
    yield from rows("Attention", heads, heads, heads, dtypes=[F32], opset=23)
    angles = weights(512, 32, low=-1, high=1)
    yield from rows(
        "RotaryEmbedding", tensor(1, 12, 384, 64), angles, angles, indices(1, 384, below=512), dtypes=[F32], opset=23
    )


def quantised() -> Iterator[Case]:
    scale, zero, signed_zero = f32(0.05), np.array(128, np.uint8), np.array(0, np.int8)
    matrix = weights(384, 384, low=-64, high=64, dtype="int8")
    filters = weights(64, 64, 3, 3, low=-64, high=64, dtype="int8")
    codes, small = tensor(64, 384), tensor(1, 64, 28, 28)
    yield from rows("QuantizeLinear", X, scale, zero, dtypes=[F32])
    yield from rows("DequantizeLinear", X, scale, zero, dtypes=[U8])
    yield from rows("DynamicQuantizeLinear", X, dtypes=[F32], outputs=3)
    yield from rows("MatMulInteger", codes, matrix, zero, dtypes=[U8])
    yield from rows("ConvInteger", small, weights(64, 64, 3, 3), zero, dtypes=[U8])
    for name, x, w in [("QLinearMatMul", codes, matrix), ("QLinearConv", small, filters)]:
        yield from rows(name, x, scale, zero, w, scale, signed_zero, f32(4), zero, dtypes=[U8], slack=1)


def signals() -> Iterator[Case]:
    yield from rows("DFT", tensor(64, 512, 1), dtypes=FLOATS, onesided=1)
    yield from rows("STFT", tensor(1, 16000, 1), np.array(160), weights(512), dtypes=FLOATS)
    yield from rows("HannWindow HammingWindow BlackmanWindow", lambda _: np.array(4096), dtypes=[F32])
    yield from rows("RandomUniformLike RandomNormalLike", X, dtypes=FLOATS, slack=None)
    yield from rows("RandomUniform RandomNormal", dtypes=[F32], slack=None, shape=HIDDEN)
    yield from rows("Bernoulli", tensor(*HIDDEN, low=0, high=1), dtypes=FLOATS, slack=None)
    yield from rows("Multinomial", tensor(8, 32000), dtypes=[F32], slack=None)


def microsoft() -> Iterator[Case]:
    bias = weights(768)
    yield from rows("com.microsoft.Gelu com.microsoft.QuickGelu", X, dtypes=[F32])
    yield from rows("com.microsoft.BiasGelu com.microsoft.FastGelu", X, bias, dtypes=[F32])
    yield from rows("com.microsoft.SkipLayerNormalization", X, X, bias, bias, dtypes=[F32])
    yield from rows("com.microsoft.SkipSimplifiedLayerNormalization", X, X, bias, dtypes=[F32])
    yield from rows("com.microsoft.FusedMatMul", tensor(64, 384), weights(384, 384), dtypes=[F32], alpha=0.5)
    codes, scale, zero = tensor(*MAP, dtype=U8), f32(0.05), np.array(128, np.uint8)
    coded, result = (codes, scale, zero), (f32(0.1), zero)
    yield from rows("com.microsoft.QLinearAdd com.microsoft.QLinearMul", *coded, *coded, *result, dtypes=[U8], slack=1)
    unary = "com.microsoft.QLinearSigmoid com.microsoft.QLinearLeakyRelu com.microsoft.QLinearGlobalAveragePool"
    yield from rows(unary, *coded, *result, dtypes=[U8], slack=1)
    tokens = tensor(1, 128, 256, low=-1, high=1)
    yield from rows("com.microsoft.MultiHeadAttention", tokens, tokens, tokens, dtypes=[F32], num_heads=4)


def all_cases() -> list[Case]:
    kinds = [elementwise, reductions, movement, indexing, images, products, quantised, signals, microsoft]
    return [case for kind in kinds for case in kind()]
