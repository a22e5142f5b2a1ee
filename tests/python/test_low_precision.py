"""Models that are run in bfloat16 or int8, and models that arrive quantised."""

import fractile
import ml_dtypes
import numpy as np
import pytest
from models import assert_close, check, model, node, normal


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def explanation(serialised, **options):
    return str(fractile.Session(serialised, **options).explain())


def kernels(serialised, **options):
    steps = fractile.Session(serialised, **options).explain("json")["nodes"]
    return [step["kernel"].rpartition(":")[2] for step in steps]


def dense_layer(weights):
    return model([node("MatMul", "x w", "y")], {"x": (np.float32, ["rows", len(weights)])}, "y", {"w": weights})


def test_bfloat16_rounds_both_operands_and_nothing_else():
    x, w = normal(9, 200), normal(200, 70)
    rounded_x, rounded_w = (array.astype(ml_dtypes.bfloat16).astype(np.float32) for array in (x, w))
    assert_close(fractile.Session(dense_layer(w), precision="bf16").run({"x": x})["y"], rounded_x @ rounded_w, 1e-6)


def test_int8_rows_do_not_depend_on_their_batch():
    x, w = normal(40, 200), normal(200, 70)
    session = fractile.Session(dense_layer(w), precision="int8")
    y = session.run({"x": x})["y"]
    assert 0.003 < np.linalg.norm(y - x @ w) / np.linalg.norm(x @ w) < 0.012
    np.testing.assert_array_equal(session.run({"x": x[7:8]})["y"], y[7:8])


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_explain_says_what_is_emulated(command, tmp_path, precision):
    path = tmp_path / "model.onnx"
    path.write_bytes(dense_layer(normal(64, 32)))
    report = command("explain", path, "--precision", precision, environment={"FRACTILE_ISA": "baseline"}).stdout
    assert f"gemm.{precision}" in report
    assert "emulated" in report


def dynamically_quantised(weight_dtype, columns, outputs):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q x_scale x_zero"),
        node("Mul", "x_scale w_scale", "scale"),
        node("MatMulInteger", "q w x_zero w_zero", "sums"),
        node("Cast", "sums", "floats", to=1),
        node("Mul", "floats scale", "product"),
        node("Add", "bias product", "biased"),
        node("Add", "biased x", "sum"),
        node("Relu", "sum", "y"),
    ]
    constants = {
        "w": codes(weight_dtype, 80, 80) // 2,  # ONNX Runtime's AVX2 kernel saturates on larger ones.
        "w_zero": codes(weight_dtype, *columns) // 4,
        "w_scale": np.abs(normal(*columns)) / 100,
        "bias": normal(80),
    }
    return model(nodes, {"x": (np.float32, [2, "rows", 80])}, outputs, constants)


@pytest.mark.parametrize(("weight_dtype", "columns"), [(np.int8, [80]), (np.uint8, [])])
def test_a_dynamically_quantised_layer_is_one_product(weight_dtype, columns):
    serialised = dynamically_quantised(weight_dtype, columns, "y")
    check(serialised, {"x": normal(2, 7, 80)})
    report = explanation(serialised)
    assert "gemm.integer" in report
    assert "dequantize" not in kernels(serialised)
    assert "elementwise" not in report


@pytest.mark.parametrize("also", ["sums", "floats", "product", "biased", "scale"])
def test_a_quantised_layer_keeps_what_others_read(also):
    check(dynamically_quantised(np.int8, [80], f"y {also}"), {"x": normal(2, 7, 80)})


@pytest.mark.parametrize(("bits", "zero_points"), [(4, "zero"), (4, "-"), (8, "zero")])
def test_weights_of_few_bits_stay_codes(bits, zero_points):
    n, k, blocks = 150, 150, 5
    constants = {
        "w": codes(np.uint8, n, blocks, 32 * bits // 8),
        "scale": normal(n * blocks) / 10,
        "bias": normal(n),
    } | ({"zero": codes(np.uint8, n * -(-blocks * bits // 8))} if zero_points != "-" else {})
    product = node(
        "com.microsoft.MatMulNBits", f"x w scale {zero_points} - bias", "y", N=n, K=k, bits=bits, block_size=32
    )
    serialised = model([product], {"x": (np.float32, [1, "rows", k])}, "y", constants)
    for rows in (1, 20):
        check(serialised, {"x": normal(1, rows, k)})
    assert "gemm.nbits" in explanation(serialised)


def rounded_by_blocks(x, size):
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % size)]).reshape(len(x), -1, size)
    peaks = np.abs(padded).max(-1, keepdims=True)
    return (np.round(padded * (np.float32(127) / peaks)) * (peaks / 127)).reshape(len(x), -1)[:, : x.shape[1]]


@pytest.mark.parametrize("isa", ["avx512", "avx2", "baseline"])
@pytest.mark.parametrize(("bits", "block_size"), [(4, 16), (4, 32), (4, 128), (8, 32), (8, 64)])
def test_blocks_meet_int8_activations_where_that_is_allowed(command, tmp_path, isa, bits, block_size):
    n, k = 90, 600
    blocks = -(-k // block_size)
    constants = {
        "w": codes(np.uint8, n, blocks, block_size * bits // 8),
        "full": normal(n, blocks),
        "short": normal(n, blocks).astype(ml_dtypes.bfloat16).astype(np.float32),
        "half": (1 + np.abs(normal(n, blocks))).astype(np.float16).astype(np.float32),
        "zero": codes(np.uint8, n, -(-blocks * bits // 8)),
        "shift": normal(n, blocks, seed=1) + 7,
    }
    forms = {"a": "full", "b": "short zero", "c": "half", "d": "full shift"}
    x = normal(13, k)
    x[3] = np.abs(x[3]) + 100  # The largest sums of pairs.

    def layers(**level):
        attributes = {"N": n, "K": k, "bits": bits, "block_size": block_size, **level}
        nodes = [node("com.microsoft.MatMulNBits", f"x w {form}", y, **attributes) for y, form in forms.items()]
        return model(nodes, {"x": x}, " ".join(forms), constants)

    expected = fractile.Session(layers(), target="generic").run({"x": rounded_by_blocks(x, block_size)})
    np.save(tmp_path / "x.npy", x)
    for serialised, options in [(layers(accuracy_level=4), []), (layers(), ["--precision", "int8"])]:
        (tmp_path / "model.onnx").write_bytes(serialised)
        arguments = [tmp_path / "model.onnx", "-i", tmp_path / "x.npy", "-o", tmp_path / "out", *options]
        command("run", *arguments, environment={"FRACTILE_ISA": isa})
        assert_close({y: np.load(tmp_path / "out" / f"{y}.npy") for y in forms}, expected)


def test_float16_blocks_stay_codes():
    constants = {"w": codes(np.uint8, 64, 4, 16), "scale": normal(64, 4, dtype=np.float16) / 10}
    product = node("com.microsoft.MatMulNBits", "x w scale", "y", N=64, K=128, bits=4, block_size=32)
    x = normal(3, 128, dtype=np.float16)
    serialised = model([product], {"x": x}, "y", constants)
    check(serialised, {"x": x}, max_error=1e-3)
    assert "gemm.nbits" in kernels(serialised)


def test_a_dynamically_quantised_convolution_is_one_kernel():
    nodes = [
        node("DynamicQuantizeLinear", "x", "q x_scale x_zero"),
        node("Mul", "x_scale w_scale", "scale"),
        node("ConvInteger", "q w x_zero w_zero", "sums", pads=[1, 1, 1, 1]),
        node("Cast", "sums", "floats", to=1),
        node("Mul", "floats scale", "product"),
        node("Add", "product bias", "y"),
    ]
    constants = {"w": codes(np.uint8, 6, 5, 3, 3), "w_zero": np.uint8(120), "w_scale": np.float32(0.01)}
    x = normal(2, 5, 6, 6)
    serialised = model(nodes, {"x": x}, "y", constants | {"bias": normal(1, 6, 1, 1)})
    check(serialised, {"x": x})
    assert "elementwise" not in explanation(serialised)


@pytest.mark.parametrize("outputs", ["y", "z"])
@pytest.mark.parametrize(
    ("layer", "x_shape", "w_shape", "axis", "kernel"),
    [
        (node("Conv", "xf wf bias", "t", strides=[2, 1]), (2, 8, 7, 7), (24, 8, 3, 3), 0, "conv.integer"),
        (node("Conv", "xf wf bias", "t", group=2), (2, 8, 7, 7), (24, 4, 3, 3), 0, "conv.integer"),
        (node("Gemm", "xf wf bias", "t", transB=1, alpha=0.5), (5, 700), (24, 700), 0, "gemm.integer"),
        (node("MatMul", "xf wf", "t"), (2, 5, 24), (24, 24), -1, "gemm.integer"),
        (node("MatMul", "xf wf", "t"), (2, 5, 24), (24, 24), 0, None),
    ],
)
def test_a_layer_between_dequantizers_reads_their_codes(layer, x_shape, w_shape, axis, kernel, outputs):
    nodes = [
        node("DequantizeLinear", "x x_scale x_zero", "xf"),
        node("DequantizeLinear", "w w_scale w_zero", "wf", axis=axis),
        layer,
        node("Relu", "t", "y"),
        node("QuantizeLinear", "y y_scale x_zero", "z"),
    ]
    # Powers of two and whole numbers, so that no order of operations rounds differently.
    constants = {
        "x_scale": np.float32(1 / 8),
        "x_zero": np.uint8(99),
        "w": codes(np.int8, *w_shape),
        "w_scale": np.float32([1 / 4, 1 / 8, 1 / 16] * 8),
        "w_zero": codes(np.int8, 24) // 8,
        "bias": np.round(normal(24) * 100),
        "y_scale": np.float32(30),
    }
    x = codes(np.uint8, *x_shape)
    serialised = model(nodes, {"x": x}, outputs, constants)
    check(serialised, {"x": x})
    report = explanation(serialised)
    assert kernel in report if kernel else ".integer" not in report


@pytest.mark.parametrize(("groups", "inputs"), [(12, 1), (3, 4), (2, 40)])
def test_grouped_integer_convolutions_are_exact_and_fast(groups, inputs):
    window = {"group": groups, "pads": [1, 0, 1, 2]}
    nodes = [
        node("ConvInteger", "x w x_zero", "sums", **window),
        node("QLinearConv", "x x_scale x_zero w w_scale w_zero y_scale x_zero bias", "y", **window),
    ]
    constants = {
        "x_scale": np.float32(0.02),
        "x_zero": np.uint8(99),
        "w": codes(np.uint8, 12, inputs, 3, 3),
        "w_scale": np.abs(normal(12)) / 100,
        "w_zero": np.full(12, 131, np.uint8),
        "y_scale": np.float32(0.3),
        "bias": codes(np.int16, 12).astype(np.int32),
    }
    x = codes(np.uint8, 2, groups * inputs, 6, 5)
    serialised = model(nodes, {"x": x}, "sums y", constants)
    check(serialised, {"x": x})
    assert "conv.integer: " not in explanation(serialised)


def quantised_chain(outputs="y"):
    """Two layers as static quantisation writes them."""
    nodes, constants = [], {"scale": np.float32(1 / 8), "zero": np.uint8(99), "w_scale": np.float32(1 / 64)}
    for i, (x, y) in enumerate([("x", "t"), ("t", "y")]):
        constants[f"w{i}"] = codes(np.int8, 32, 32, 1 + i, 1 + i) // 4
        nodes += [
            node("QuantizeLinear", f"{x} scale zero", f"q{i}"),
            node("DequantizeLinear", f"q{i} scale zero", f"rounded{i}"),
            node("DequantizeLinear", f"w{i} w_scale", f"filter{i}"),
            node("Conv", f"rounded{i} filter{i}", y),
        ]
    return model(nodes, {"x": (np.float32, [1, 32, 9, 9])}, outputs, constants)


def test_codes_pass_from_layer_to_layer():
    check(quantised_chain(), {"x": normal(1, 32, 9, 9)}, max_error=0)
    steps = kernels(quantised_chain())
    assert (steps.count("quantize"), steps.count("conv.integer"), steps.count("dequantize")) == (1, 2, 0)


@pytest.mark.parametrize("also", ["t", "q1", "rounded1"])
def test_a_stated_rounding_is_honoured_whoever_else_reads(also):
    check(quantised_chain(f"y {also}"), {"x": normal(1, 32, 9, 9)}, max_error=0)


@pytest.mark.parametrize("fuse", [False, True])
def test_tools_see_the_floats_that_codes_stand_for(fuse):
    report = fractile.compare(quantised_chain(), {"x": normal(1, 32, 9, 9)}, fuse=fuse)
    errors = {row["name"]: row["error"] for row in report.tensors}
    assert set(errors.values()) == {0}
    assert set(errors) >= {"q1", "rounded1", "y"} | (set() if fuse else {"t"})


def test_int8_narrows_a_table_of_embeddings_and_its_plan(tmp_path):
    table, ids = normal(1000, 300), np.array([[0, 17, 999, -1]])
    serialised = model([node("Gather", "table ids", "y")], {"ids": ids}, "y", {"table": table})
    session = fractile.Session(serialised, precision="int8")
    y = session.run({"ids": ids})["y"]
    assert 0.003 < np.linalg.norm(y - table[ids]) / np.linalg.norm(table[ids]) < 0.01
    session.save(tmp_path / "table.plan")
    assert (tmp_path / "table.plan").stat().st_size < 0.33 * len(serialised)
    np.testing.assert_array_equal(fractile.Session(tmp_path / "table.plan").run({"ids": ids})["y"], y)
