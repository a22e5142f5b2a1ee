"""The precision int4, and tables of embeddings that are tied to a product."""

import json
import pickle
import struct

import fractile
import numpy as np
import pytest
from models import assert_close, model, node, normal

pytestmark = pytest.mark.filterwarnings("error")
# Sixteen even steps leave normal numbers an error of 0.107, and a scale that suits each block leaves less.
ERROR = 0.1


def kernels(session):
    return [step["kernel"].rpartition(":")[2] for step in session.explain("json")["nodes"]]


def recipe(default, **nodes):
    return {"format": "fractile-recipe", "version": 1, "default": default, "nodes": nodes}


def hadamard(size):
    return np.ones((1, 1)) if size == 1 else np.kron([[1, 1], [1, -1]], hadamard(size // 2))


def stored_matrix(plan):
    """Decodes a plan's only narrowed weight as docs/plans.md says, to [outputs, taps, channels]."""
    contents = plan.read_bytes()
    offset, size = struct.unpack_from("<QQ", contents, 16)
    (weight,) = json.loads(contents[offset : offset + size])["narrowed"]

    def array(key, dtype):
        start = weight[key]["offset"]
        return np.frombuffer(contents[start : start + weight[key]["bytes"]], dtype).reshape(weight[key]["shape"])

    pairs, factors = array("elements", np.uint8), array("factors", np.float32)
    scales = (array("scales", np.uint16).astype(np.uint32) << 16).view(np.float32)
    codes = np.stack([pairs & 15, pairs >> 4], -1).reshape(*scales.shape, -1) - 8.0
    rows = (codes * scales[..., None]).reshape(len(codes), weight["taps"], -1)
    for first in range(0, len(factors), 128):
        length = min(128, len(factors) - first)
        run = length & -length
        rows[..., first : first + length] @= np.kron(np.eye(length // run), hadamard(run))
    return (rows * factors)[..., : weight["channels"]]


@pytest.mark.parametrize("channels", [96, 100, 576])
@pytest.mark.parametrize(("transposed", "dtype"), [(0, np.float32), (1, np.float32), (1, np.float16)])
def test_a_product_multiplies_by_the_weights_that_its_plan_holds(tmp_path, channels, transposed, dtype):
    x, w, bias = normal(9, channels, dtype=dtype), normal(410, channels, dtype=dtype), normal(410, dtype=dtype)
    nodes = [node("Gemm", "x w bias", "p", transB=transposed, alpha=0.5), node("Relu", "p", "y")]
    constants = {"w": w if transposed else w.T, "bias": bias}
    session = fractile.Session(model(nodes, {"x": (dtype, ["n", channels])}, "y", constants), precision="int4")
    assert "gemm.int4" in kernels(session)
    session.save(tmp_path / "plan")
    rounded = stored_matrix(tmp_path / "plan")[:, 0]
    assert_close(rounded, w.astype(float), ERROR)
    y = session.run({"x": x})["y"]
    assert_close(y, np.maximum(0.5 * x.astype(float) @ rounded.T + bias, 0).astype(dtype), 0.01)
    np.testing.assert_array_equal(fractile.Session(tmp_path / "plan").run({"x": x})["y"], y)
    for rows in (1, 2, 5):
        np.testing.assert_array_equal(session.run({"x": x[:rows]})["y"], y[:rows])


def test_a_convolution_multiplies_by_the_weights_that_its_plan_holds(tmp_path):
    x, w = normal(2, 70, 6, 7), normal(40, 70, 3, 2)
    session = fractile.Session(model([node("Conv", "x w", "y")], {"x": x}, "y", {"w": w}), precision="int4")
    assert "conv.int4" in kernels(session)
    session.save(tmp_path / "plan")
    rounded = stored_matrix(tmp_path / "plan").transpose(0, 2, 1).reshape(w.shape)
    assert_close(rounded, w.astype(float), ERROR)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 2), (2, 3))
    assert_close(session.run({"x": x})["y"], np.einsum("ncyxij,ocij->noyx", windows, rounded).astype(x.dtype), 0.01)


def tied(form, dtype=np.float32, change=0):
    """Exporters write the table and the output matrix of a language model in all these forms."""
    table, ids = normal(520, 320, dtype=dtype), np.array([0, 17, 519, -1])
    other = table.copy()
    other[-1, -1] += change
    lookup, product = node("Gather", "table ids", "rows", name="lookup"), node("MatMul", "x w", "y", name="head")
    nodes, constants = {
        "shared": ([lookup, node("Gemm", "x table", "y", name="head", transB=1)], {"table": table}),
        "transposed table": ([node("Transpose", "w", "table"), lookup, product], {"w": table.T}),
        "transposed weights": ([lookup, node("Transpose", "table", "w"), product], {"table": table}),
        "copy": ([lookup, node("Gemm", "x w", "y", name="head", transB=1)], {"table": table, "w": other}),
        "transposed copy": ([lookup, product], {"table": table, "w": other.T}),
    }[form]
    feeds = {"ids": ids, "x": normal(3, 320, dtype=dtype)}
    return model(nodes, feeds, "rows y", constants), feeds, {"rows": table[ids], "y": feeds["x"] @ other.T}


def weight_bytes(session):
    return session.explain("json")["weight_bytes"]


@pytest.mark.parametrize("form", ["shared", "transposed table", "transposed weights", "copy", "transposed copy"])
@pytest.mark.parametrize(
    ("precision", "dtype", "bits", "error"),
    [
        (recipe("int4", head="int4"), np.float32, 4.25, 1.1 * ERROR),
        (recipe("int4", lookup="int4"), np.float16, 4.25, 1.1 * ERROR),
        ("int4", np.float32, 8.6, 0.012),
        ("int4", np.float16, 8.6, 0.012),
    ],
)
def test_a_tied_table_is_held_and_stored_once(tmp_path, form, precision, dtype, bits, error):
    serialised, feeds, expected = tied(form, dtype)
    session = fractile.Session(serialised, precision=precision)
    session.save(tmp_path / "plan")
    loaded = fractile.Session(tmp_path / "plan")
    most = 1.1 * 520 * 320 * bits / 8
    assert max(weight_bytes(session), weight_bytes(loaded), (tmp_path / "plan").stat().st_size) < most
    assert_close(session.run(feeds), expected, error)
    for copy in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert_close(copy.run(feeds), session.run(feeds), 0)
    with pytest.warns(UserWarning, match="so they were converted"):
        decoded = fractile.Session(tmp_path / "plan", precision="int4", fuse=False, target="generic")
    assert_close(decoded.run(feeds), expected, error)


@pytest.mark.parametrize("form", ["copy", "transposed copy"])
def test_a_table_that_differs_in_its_last_element_is_not_tied(tmp_path, form):
    serialised, feeds, expected = tied(form, change=50)
    session = fractile.Session(serialised, precision="int8")
    session.save(tmp_path / "plan")
    for opened in (session, fractile.Session(tmp_path / "plan")):
        assert_close(opened.run(feeds), expected, 0.02)


@pytest.mark.parametrize("form", ["shared", "transposed copy"])
@pytest.mark.parametrize(("lookup", "error"), [("fp32", 0), ("int8", 0.01)])
def test_a_tied_table_that_a_recipe_names_keeps_its_precision(tmp_path, form, lookup, error):
    serialised, feeds, expected = tied(form)
    session = fractile.Session(serialised, precision=recipe("int4", lookup=lookup, head="int4"))
    assert "gemm.int4" in kernels(session)
    assert_close(session.run(feeds)["rows"], expected["rows"], error)
    session.save(tmp_path / "plan")
    assert_close(fractile.Session(tmp_path / "plan").run(feeds), session.run(feeds), 0)


@pytest.mark.parametrize("whole", ["table", "w"])
@pytest.mark.parametrize("precision", ["int8", recipe("int4", head="int4")])
def test_a_table_that_is_written_twice_and_also_read_whole_gives_the_same_bits_in_its_plan(tmp_path, whole, precision):
    table, feeds = normal(520, 320), {"ids": np.arange(520), "x": normal(3, 320), "factor": normal(1)}
    nodes = [node("Gather", "table ids", "rows"), node("MatMul", "x w", "y", name="head")]
    nodes.append(node("Mul", f"{whole} factor", "z"))
    session = fractile.Session(model(nodes, feeds, "rows y z", {"table": table, "w": table.T}), precision=precision)
    session.save(tmp_path / "plan")
    assert_close(fractile.Session(tmp_path / "plan").run(feeds), session.run(feeds), 0)


@pytest.mark.parametrize(
    ("tokens", "precision", "expected"),
    [
        (520, "int4", ["gather.int4", "gemm.int4", "gemm.int4", "gemm.int8"]),
        (520, recipe("int4", lookup="fp32"), ["gather", "gemm.int4", "gemm.int4", "gemm.int8"]),
        (520, recipe("int4", head="int4"), ["gather.int4", "gemm.int4", "gemm.int4", "gemm.int4"]),
        (520, "int7", ["gather.int7", "gemm.int7", "gemm.int7", "gemm.int7"]),
        (256, "int4", ["gather.int4", "gemm.int4", "gemm.int4", "gemm.int4"]),  # As a table of positions may be.
    ],
)
def test_only_the_head_of_a_language_model_stays_in_int8(tokens, precision, expected):
    nodes = [node("Gather", "table ids", "a", name="lookup"), node("MatMul", "a up", "b"), node("Relu", "b", "c")]
    nodes += [node("MatMul", "c down", "d"), node("MatMul", "d w", "e", name="head"), node("Add", "e bias", "y")]
    shapes = {"table": (tokens, 256), "up": (256, tokens), "down": (tokens, 256), "w": (256, tokens), "bias": (tokens,)}
    constants = {name: normal(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    session = fractile.Session(model(nodes, {"ids": np.arange(5)}, "y", constants), precision=precision)
    assert kernels(session) == expected


def product_error(x, w, transposed=0):
    gemm = model([node("Gemm", "x w", "y", transB=transposed)], {"x": x}, "y", {"w": w.T if transposed else w})
    exact = x.astype(float) @ w
    return np.linalg.norm(fractile.Session(gemm, precision="int4").run({"x": x})["y"] - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("sign", ["small", "heavy-tailed"])
def test_a_channel_with_unusual_weights_is_rounded_finely(sign, transposed):
    x, w = normal(20, 256), normal(256, 300)
    x[:, 77] *= 100
    w[77] = 0.6 * w[77] if sign == "small" else w[77] ** 3 / np.sqrt(15)
    assert product_error(x, w, transposed) < ERROR / 2


@pytest.mark.parametrize(("factor", "step"), [(0, 1), (0, 3), (1e-6, 3), (0.5, 3), (0.5, 50), (1e12, 1), (1e-15, 1)])
def test_channels_that_only_look_unusual_cost_little(factor, step):
    w = normal(256, 300)
    w[1::step] *= factor
    assert product_error(normal(20, 256), w) < 1.1 * ERROR


def test_a_plan_of_int4_refuses_more_bits(tmp_path):
    fractile.Session(tied("shared")[0], precision=recipe("int4", head="int4")).save(tmp_path / "plan")
    for precision in ("int7", "int8", "fp32", recipe("int4", head="int8")):
        with pytest.raises(fractile.Error, match=r"narrowed for int4, so it cannot run in \w+: use the model"):
            fractile.Session(tmp_path / "plan", precision=precision)
