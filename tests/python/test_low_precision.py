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
    assert "FusedMatMulInteger" in report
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
