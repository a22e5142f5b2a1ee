"""Cases of element-wise primitives, reductions and products."""

from bench.mindspore.case import Operand, cases, f32, flags, given, i32, i64, weight

INF, NAN = float("inf"), float("nan")
OPERANDS = {
    "x": f32(2, 3, 4),
    "y": f32(2, 3, 4),
    "row": f32(4),
    "wide": f32(5, 8, low=-30, high=30),
    "positive": f32(2, 3, 4, low=0.1),
    "unit": f32(2, 3, 4, low=-0.9, high=0.9),
    "odd": given("float32", [-INF, -2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, INF, NAN]),
    "tiny": f32(3, 4, low=-1e-3, high=1e-3),
    "half": Operand("float16", (2, 3, 4)),
    "double": Operand("float64", (2, 3, 4)),
    "byte": Operand("uint8", (2, 3, 4), 0, 256),
    "i": i32(2, 3, 4),
    "j": given("int32", [3, -2, 5, -7]),
    "long": i64(2, 3, 4),
    "m": flags(2, 3, 4),
    "k": flags(3, 4),
}

UNARY = cases(
    "unary",
    """
    ops.abs(x), ops.abs(i), -x, -i, ops.square(x), ops.square(i)
    ops.exp(x), ops.log(positive), ops.sqrt(positive), ops.rsqrt(positive)
    ops.sin(x), ops.cos(x), ops.erf(x), ops.tanh(x)
    ops.reciprocal(x)
    ops.reciprocal(j)
    ops.sqrt(j * j)
    ops.floor(odd), ops.ceil(odd), ops.round(odd)
    ops.trunc(x)
    ops.sign(x), ops.sign(i)
    ops.tan(unit), ops.sinh(x), ops.cosh(x), ops.atanh(unit)
    ops.asin(unit), ops.acos(unit), ops.atan(x), ops.asinh(x), ops.acosh(positive + 1)
    mint.asin(unit), mint.acos(unit), mint.atan(x), mint.asinh(x), mint.acosh(positive + 1)
      # as ops.asin(unit), ops.acos(unit), ops.atan(x), ops.asinh(x), ops.acosh(positive + 1)
    ops.log1p(positive), ops.expm1(x)
    ops.log2(positive), ops.log10(positive)
    mint.log2(positive), mint.log10(positive), mint.exp2(x)  # as ops.log2(positive), ops.log10(positive), 2**x
    ops.erfc(x), mint.erfc(positive + 4), ops.erfc(odd), ops.inv(x), ops.Rint()(odd)
    ops.atan2(x, row), ops.atan2(odd[:, None], odd), ops.atan2(-odd[:, None], -odd)
    mint.atan2(x, y)  # as ops.atan2(x, y)
    ops.isinf(odd)
    ops.isnan(odd), ops.isfinite(odd)
    ops.nan_to_num(odd, 7.0, 8.0, -9.0)
    ops.logical_not(m), ~m
    ops.Identity()(x), ops.stop_gradient(y) + 1
    x.copy() + 1
    x.contiguous() + 1
    mint.clone(x) + 1  # as x + 1
    """,
    **OPERANDS,
)

ACTIVATIONS = cases(
    "activation",
    """
    nn.ReLU()(x), nn.ReLU6()(wide), nn.Sigmoid()(wide), nn.SiLU()(wide)
    nn.HSwish()(wide * 0.2), nn.HSigmoid()(wide * 0.2)
    nn.GELU()(x) - x
    nn.GELU(approximate=False)(x) - x
    F.gelu(x) - x  # as ops.gelu(x) - x
    F.gelu(x, approximate='tanh') - x  # as ops.gelu(x, approximate='tanh') - x
    nn.FastGelu()(x)
    nn.LeakyReLU(0.1)(x)
    nn.LeakyReLU(1.5)(x)
    F.leaky_relu(x, 0.3)  # as ops.leaky_relu(x, 0.3)
    nn.PReLU(3)(x)
    nn.PReLU()(x)
    nn.ELU()(x)
    F.elu(x, 0.7)  # as ops.where(x > 0, x, 0.7 * (x.exp() - 1))
    nn.CELU(0.7)(x)
    nn.SeLU()(x)
    F.selu(x)  # as ops.selu(x)
    nn.Mish()(wide)
    F.mish(wide)  # as ops.mish(wide)
    ops.Softplus()(wide)
    ops.softplus(x, 2, 3)
    F.softplus(x, 2, 3)
    nn.Softsign()(x)
    nn.LogSigmoid()(x)
    F.logsigmoid(wide)  # as -ops.Softplus()(-wide)
    nn.Hardtanh(-0.5, 2.0)(x)
    F.hardtanh(x, -0.5, 2.0)  # as x.clip(-0.5, 2.0)
    nn.HShrink(0.7)(x), nn.SoftShrink(0.7)(x), nn.Tanhshrink()(x)
    nn.Threshold(0.5, 7.0)(x)
    F.threshold(x, 0.5, 7.0)  # as ops.threshold(x, 0.5, 7.0)
    ops.swiglu(x, -1)  # as ops.silu(x[..., :2]) * x[..., 2:]
    F.elu_(x * 2, 0.7), F.hardtanh_(x * 2, -1, 3)
      # as ops.celu(x * 2 * 0.7, 0.7).where(x < 0, x * 2), (x * 2).clip(-1, 3)
    generated.InplaceSigmoid()(x * 2), generated.InplaceTanh()(x * 3)  # as ops.sigmoid(x * 2), ops.tanh(x * 3)
    (x * 2).clamp_(-1, 3)  # as (x * 2).clip(-1, 3)
    (x * 2).fill_(7)  # as x * 0 + 7
    (x * 2).masked_fill_(m, 7), (x * 3).masked_fill_(k, Tensor(1.0))
      # as (x * 2).where(~m, 7.0), (x * 3).where(~k, 1.0)
    (x * 2).copy_(row)  # as x * 0 + row
    nn.GLU()(x)
    F.glu(x, 0)  # as x[:1] * ops.sigmoid(x[1:])
    F.relu(x * 2, inplace=True)  # as ops.relu(x * 2)
    F.silu(x * 2, inplace=True)  # as ops.silu(x * 2)
    ops.softmax(wide), ops.softmax(x, 0), ops.softmax(x, -2)
    ops.log_softmax(wide), ops.log_softmax(x, 1)
    F.softmax(x, 1), F.log_softmax(x, 1)  # as ops.softmax(x, 1), ops.log_softmax(x, 1)
    nn.Dropout(p=0.5)(x) + 1, ops.dropout(x, 0.5, training=False) + 1
    mint.nn.Dropout(0.5)(x) + 1  # as x + 1
    ops.Dropout(1.0)(x)[0] + 1
    ops.Dropout(0.5)(x)[0]  # refused: Dropout
    """,
    **OPERANDS,
)

BINARY = cases(
    "binary",
    """
    x + row, x - row, x * row, x / row
    i + j, i - j, i * j
    x + 2, 2 - x, x * 2.5, x / 4, 3 / x, x - 0.5
    i + 2, i * 3, 2 - i
    i * 0.5, i + 0.5, i / 2
    x + i, i * y, long + i, m * x, half + x
    double * 2 + double, byte + 1
    byte / 255
    ops.div(i, j)
    ops.RealDiv()(i, j), ops.RealDiv()(x, y)
    i // j, x // y, i // 2
    i % j, x % y, i % 4
    ops.Mod()(i, j), ops.Mod()(x, y)
    mint.fmod(x, 0.7), mint.fmod(i, j)  # as ops.Mod()(x, 0.7), ops.Mod()(i, j)
    mint.addcmul(x, y, unit, value=0.5)  # as x + 0.5 * y * unit
    ops.FloorMod()(i, j), ops.FloorMod()(x, y)
    generated.FloorDivScalar()(i, 4), generated.GreaterEqualScalar()(i, 3)  # as i // 4, i >= 3
    generated.LerpScalar()(x, y, 0.3), generated.SelectV2()(k, x, row)  # as ops.lerp(x, y, 0.3), ops.where(k, x, row)
    ops.truncate_div(i, j), ops.truncate_div(x, y)
    ops.div(i, j, rounding_mode='floor'), ops.div(x, y, rounding_mode='trunc')
    mint.div(i, j, rounding_mode='trunc'), mint.div(x, 0.7, rounding_mode='floor')
    mint.remainder(i, j), mint.remainder(x, 0.7)  # as i % j, x % 0.7
    positive**y, x**2, x**3, positive**-0.5, 2**x, i**2
    mint.pow(positive, 1.5), mint.pow(2, x)  # as positive**1.5, 2**x
    mint.add(x, y, alpha=2), mint.sub(x, y, alpha=0.5)
    mint.add(x, 3, alpha=2), mint.sub(x, 3, alpha=0.5)  # as x + 6, x - 1.5
    mint.mul(x, y), mint.mul(x, 3), mint.div(x, y), mint.div(x, 3)
    ops.maximum(x, row), ops.minimum(x, row), ops.maximum(i, j), ops.minimum(x, 0.5)
    ops.addn([x, y, positive])
    ops.SquaredDifference()(x, row)
    ops.lerp(x, y, 0.3), ops.lerp(x, y, unit)
    ops.addcmul(x, y, unit, 0.5), ops.addcdiv(x, y, positive, 0.5)
    ops.clamp(x, -1, 0.5), ops.clamp(x, min=0), ops.clamp(i, max=3)
    ops.clamp(i, -0.5, 2.5)
    ops.clamp(x, -positive, positive), ops.clamp(x, max=y)
    ops.clip_by_value(x, -1, 1)
    i == j, i != j, i > j
    i < j, i <= j, i >= j
    i == 3, i != 3, i > 3, i < 3
    i <= 3, i >= 3
    i < 2.5, i == 2.5, i > -2.5, x > i
    odd == odd, odd != odd, odd < 0.5, odd > 0.5
    ops.logical_and(m, k), m & k
    ops.logical_or(m, k), ops.logical_xor(m, k), m | k, m ^ k
    ops.bitwise_and(i, j)
    ops.bitwise_or(i, j), ops.bitwise_xor(i, j)
    mint.bitwise_and(i, j), mint.bitwise_or(m, k), mint.bitwise_xor(i, j)  # as i & j, m | k, i ^ j
    mint.bitwise_not(m), mint.bitwise_not(i)  # as ~m, -1 - i
    ops.select(m, x, y), ops.where(k, x, row)
    mint.where(m, x, 0.5), mint.where(k, 2, i)
    ops.masked_fill(x, k, -1e9), x.masked_fill(m, Tensor(2.0))
    i.masked_fill(m, 7)
    x.astype(ms.int32), x.astype(ms.int64), x.astype(ms.int8), positive.astype(ms.uint8), i.astype(ms.bool_)
    x.astype(ms.float16), half.astype(ms.float32), x.astype(ms.float64), m.astype(ms.float32), i.astype(ms.int16)
    x.to(ms.int32), i.float(), x.type_as(i), x.half()
    """,
    **OPERANDS,
)

REDUCTIONS = cases(
    "reduction",
    """
    ops.ReduceMean()(x), ops.ReduceMean(True)(x, (0, -1)), ops.ReduceMean()(x, 1)
    ops.ReduceSum()(x), ops.ReduceSum(True)(x, (0, -1)), ops.ReduceSum()(i, 1), ops.ReduceSum(True)(x, ())
    ops.ReduceSum(skip_mode=True)(x, ()) + 1  # as x + 1
    x.sum(), x.sum(1), x.sum((0, 2), keepdims=True)
    mint.sum(x), mint.sum(x, -1, True), mint.sum(i, 1), mint.sum(m, 0), mint.sum(i, 1, dtype=ms.float32)
    mint.mean(x), mint.mean(x, (0, 2), True)
    ops.ReduceMax()(x), ops.ReduceMax(True)(x, 1), ops.ReduceMin()(i, (0, 2)), ops.ReduceProd()(x, -1)
    mint.prod(x, 1), mint.prod(row)
    m.all(), m.any(), m.all(0), m.any((0, 1), True)
    mint.all(m, 0), mint.any(m, 0, True), mint.any(m)
    x.max()
    x.min()
    ops.max(x, 1), ops.max(i, -1, True)
    ops.min(x, 1)
    mint.max(x, 1), mint.min(x, -1, True)
    ops.ArgMaxWithValue(1)(x), ops.ArgMaxWithValue(-1, True)(x)
    ops.Argmax(1)(x), ops.Argmax(-1, ms.int64)(i.astype(ms.float32))
    ops.Argmin(1)(x)
    ops.argmax(x), x.argmax(1), ops.argmax(x, -1, True)
    mint.argmax(x), mint.argmax(x, 1, True), mint.argmin(x, -1)
      # as ops.argmax(x), ops.argmax(x, 1, True), ops.argmax(-x, -1)
    ops.ArgMinWithValue(1)(i), ops.ArgMaxWithValue(0)(i)
    ops.var(x, 1), ops.std(x, (0, 2), 1, True)
    generated.ReduceStd((0, 2), True, False)(x)
    x.var(-1, keepdims=True), x.std(-1)
    mint.var(x, 1), mint.std(x, (0, 2), correction=0, keepdim=True)  # as ops.var(x, 1, 1), ops.std(x, (0, 2), 0, True)
    ops.logsumexp(wide, 1)
    mint.logsumexp(wide, 1), mint.logsumexp(x, (0, 2), True)
      # as ops.logsumexp(wide, 1), ops.logsumexp(x, (0, 2), True)
    mint.var_mean(x, 1), mint.std_mean(x, -1)  # as ops.var(x, 1, 1), x.mean(1), ops.std(x, -1, 1), x.mean(-1)
    ops.cumprod(x, 1), ops.CumProd(True, True)(x, 2)
    mint.argsort(x, 1, True)  # as ops.argsort(x, 1, True).long()
    ops.LpNorm([1, 2], 2)(x), ops.LpNorm(-1, 1, True)(x), ops.LpNorm(0, 3)(x)
    ops.LpNorm(1, 2, False, 1e-3)(tiny)
    ops.norm(x, dim=-1, keepdim=True), ops.norm(row, 1)
    mint.norm(x, 2, -1, True), mint.linalg.vector_norm(x, 1, 1)  # as ops.norm(x, 2, -1, True), x.abs().sum(1)
    mint.linalg.vector_norm(x, float('inf'), (0, 1))  # as x.abs().amax((0, 1))
    ops.L2Normalize(1)(x), ops.L2Normalize(-1)(x)
    ops.L2Normalize(1, 1e-4)(tiny)
    F.normalize(x, dim=1)  # as ops.L2Normalize(1)(x)
    ops.cosine_similarity(x, y, -1)
    ops.cumsum(x, 1), ops.cumsum(i, -1)
    ops.CumSum(True, False)(x, 2), ops.CumSum(False, True)(x, 0), ops.CumSum(True, True)(x, 1)
    mint.cumsum(x, 1), mint.cumsum(m, -1), mint.cumsum(i, 0)
      # as ops.cumsum(x, 1), ops.cumsum(m.long(), -1), ops.cumsum(i, 0)
    ops.TopK()(x, 2)
    ops.topk(x, 2, 1, largest=False)
    mint.topk(x, 2, 1), mint.topk(x, 3, largest=False)
      # as [(v, i.long()) for v, i in (ops.topk(x, 2, 1), ops.topk(x, 3, largest=False))]
    ops.sort(x), ops.sort(x, 1, True)
    mint.sort(x, dim=1, descending=True)  # as ops.sort(x, 1, True)[0], ops.sort(x, 1, True)[1].long()
    ops.argsort(x)
    """,
    **OPERANDS,
)

PRODUCTS = cases(
    "product",
    """
    ops.MatMul()(a, b), ops.MatMul(True)(b, b), ops.MatMul(False, True)(a, a), ops.MatMul(True, True)(b, a)
    ops.BatchMatMul()(p, q), ops.BatchMatMul(True)(p, p), ops.BatchMatMul(False, True)(q, q)
    ops.matmul(a, b), ops.matmul(p, b), ops.matmul(heads, q), p @ q
    ops.matmul(a, v), ops.matmul(v, q), ops.matmul(v, v)
    mint.bmm(p, q)
    mint.mm(a, b)  # as a @ b
    ops.baddbmm(p @ q, p, q, 0.5, 2)
    mint.baddbmm(p @ q, p, q, beta=0.5, alpha=2)  # as 2.5 * (p @ q)
    mint.addmm(bias, a, b, beta=0.5, alpha=2)  # as 0.5 * bias + 2 * (a @ b)
    ops.outer(v, bias)
    mint.outer(v, bias)  # as v[:, None] * bias
    ops.tensor_dot(p, q, ((0, 2), (0, 1)))
    ops.einsum('bij,bjk->bki', p, q)  # as (p @ q).swapaxes(1, 2)
    mint.einsum('hbij,bjk->bik', heads, q)  # as (heads @ q).sum(0)
    nn.Dense(4, 6)(a), nn.Dense(4, 6, has_bias=False)(p), nn.Dense(4, 6, activation='relu')(heads)
    ops.dense(p, w, bias), ops.dense(a, w), ops.dense(v, w, bias)
    mint.nn.Linear(4, 6)(p)
    nn.BiDense(4, 4, 3)(a, a * a)
    ops.bias_add(q.swapaxes(1, 2), bias), ops.bias_add(a, v)
    ops.BiasAdd('NHWC')(heads, v)  # as heads + v
    mint.dot(v, v), mint.mv(a, v)  # as (v * v).sum(), (a * v).sum(1)
    """,
    a=f32(3, 4),
    b=f32(4, 5),
    p=f32(2, 3, 4),
    q=f32(2, 4, 5),
    heads=f32(3, 2, 3, 4),
    v=f32(4),
    w=weight(5, 4),
    bias=weight(5),
)

ARITHMETIC = [*UNARY, *ACTIVATIONS, *BINARY, *REDUCTIONS, *PRODUCTS]
