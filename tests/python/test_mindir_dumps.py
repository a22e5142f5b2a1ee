"""Comparing a MindIR file with a dump whose names differ from the file's, in the ways that MindSpore's do."""

import fractile
import numpy as np
import pytest
from mindir import NCHW, Model
from models import normal

X, W, B = normal(4, 8), normal(8, 8, seed=1) / 3, normal(8, seed=2)
FEEDS = {"x": X}


def network():
    g = Model().graph
    x = g.input("x", X)
    product = g("MatMul", x, g.weight("w", W, "fc-Dense"), False, False, scope="fc-Dense")
    hidden = g("BiasAdd", product, g.weight("b", B, "fc-Dense"), NCHW, scope="fc-Dense")
    first, second = g("Softmax", hidden, (0,), scope="mix-Mix"), g("Softmax", x, (1,), scope="mix-Mix")
    return g.returns(g("MatMulExt", first, g("Transpose", second, (1, 0))), normal(4, 4)).serialize()


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def write_dump(folder, has_scopes=True, change=lambda first: first, leave_out=()):
    """The two softmaxes have each other's numbers, and the last product is expanded."""
    first, second = change(softmax(X @ W + B, 0)), softmax(X, 1)
    tensors = {
        "Default/mix-Mix/Softmax-op0": second,
        "Default/fc-Dense/MatMul-op5": X @ W,
        "Default/fc-Dense/BiasAdd-op6": X @ W + B,
        "Default/mix-Mix/Softmax-op1": first,
        "Expand/_MatMulExt/Reshape-op0": normal(4, 4),
        "Expand/_MatMulExt/BatchMatMul-op0": first @ second.T,
    }
    folder.mkdir()
    for time, (node, tensor) in enumerate(tensors.items()):
        name = node if has_scopes or node.startswith("Expand") else f"Default/{node.rpartition('/')[2]}"
        if node not in leave_out:
            np.save(folder / f"Op.{name.replace('/', '_')}.0.0.{time}.output.0.DefaultFormat.Float32.npy", tensor)
    return folder


@pytest.mark.parametrize("has_scopes", [True, False])
@pytest.mark.parametrize("fuse", [True, False])
def test_nodes_are_found_under_other_numbers(tmp_path, fuse, has_scopes):
    dump = write_dump(tmp_path / "theirs", has_scopes)
    report = fractile.compare(network(), FEEDS, against=dump, fuse=fuse)
    fractile.Session(network(), fuse=fuse).run(FEEDS, dump=tmp_path / "ours")
    for rows in (report.tensors, fractile.compare(tmp_path / "ours", dump).tensors):
        assert len(rows) == (4 if fuse else 5)
        assert max(row["error"] for row in rows) < 1e-5


@pytest.mark.parametrize("change", [lambda y: y * np.float32(1.05), lambda y: y[::-1] * 9], ids=["near", "far"])
def test_a_difference_is_named_as_the_file_names_it(tmp_path, change):
    report = fractile.compare(network(), FEEDS, against=write_dump(tmp_path / "dump", change=change))
    assert report.culprit == "Default/mix-Mix/Softmax-op0"


def test_a_node_that_the_dump_lacks_takes_no_others_place(tmp_path):
    dump = write_dump(tmp_path / "dump", leave_out=["Default/mix-Mix/Softmax-op1"])
    rows = fractile.compare(network(), FEEDS, against=dump).tensors
    assert [row["node"] for row in rows if "Softmax" in row["node"]] == ["Default/mix-Mix/Softmax-op1"]
    assert max(row["error"] for row in rows) < 1e-5
