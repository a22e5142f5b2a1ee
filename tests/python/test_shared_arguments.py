"""An array may be both an input and an output. A cache is then updated in place."""

import mmap

import fractile
import fractile.onnxruntime as ort
import numpy as np
import pytest
from cache_layers import F32, HEADS, I64, SIZE, decoder_feeds, grouped_decoder
from models import TARGETS, assert_close, model, node, normal, run_onnxruntime

PAIRS = {"present_k": "past_k", "present_v": "past_v"}


def untouched(*shape):
    """Zeros on pages that the system supplies only when they are first written."""
    memory = mmap.mmap(-1, 4 * int(np.prod(shape)), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, F32).reshape(shape)


def touched_share(array):
    """Of its pages, which count as present once they have been read or written."""
    with open("/proc/self/pagemap", "rb", buffering=0) as pages:
        pages.seek(array.ctypes.data // mmap.PAGESIZE * 8)
        entries = np.frombuffer(pages.read(array.nbytes // mmap.PAGESIZE * 8), np.uint64)
    return np.mean(entries >> np.uint64(63))


def scatter_model(*later):
    inputs = {
        "past": (F32, ["batch", 2, "capacity", 4]),
        "new": (F32, ["batch", 2, "count", 4]),
        "at": (I64, ["batch"]),
    }
    nodes = [node("TensorScatter", "past new at", "present"), *later]
    return model(nodes, inputs, " ".join(step.output[0] for step in nodes), opset=24)


def run_with_out(serialised):
    session = fractile.Session(serialised)
    return lambda feeds, pairs: session.run(feeds, out={output: feeds[name] for output, name in pairs.items()})


def run_with_iobinding(serialised):
    session = ort.InferenceSession(serialised)

    def run(feeds, pairs):
        binding = session.io_binding()
        values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in feeds.items()}
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        names = [output.name for output in session.get_outputs()]
        for name in names:
            binding.bind_ortvalue_output(name, values[pairs[name]]) if name in pairs else binding.bind_output(name)
        session.run_with_iobinding(binding)
        return {name: value.numpy() for name, value in zip(names, binding.get_outputs(), strict=True)}

    return run


@pytest.mark.parametrize("runner", [run_with_out, run_with_iobinding])
def test_grouped_attention_touches_only_the_tokens_held(runner):
    serialised = grouped_decoder()
    run = runner(serialised)
    caches = {name: untouched(1, HEADS, 1 << 15, SIZE) for name in PAIRS.values()}
    grown = {name: np.zeros((1, HEADS, 0, SIZE), F32) for name in PAIRS.values()}
    for past, new in [(0, 6), *((past, 1) for past in range(6, 20))]:
        feeds = decoder_feeds(past, new)
        expected = run_onnxruntime(serialised, feeds | grown)
        assert_close(run(feeds | caches, PAIRS)["y"], expected["y"])
        grown = {name: expected[output] for output, name in PAIRS.items()}
    for name, cache in caches.items():
        assert 0 < touched_share(cache) < 0.1
        assert_close(cache[:, :, :20], grown[name])


@pytest.mark.parametrize("runner", [run_with_out, run_with_iobinding])
def test_a_scatter_touches_only_the_new_tokens(runner):
    run, cache, new = runner(scatter_model()), untouched(2, 2, 1 << 15, 4), normal(2, 2, 3, 4)
    run({"past": cache, "new": new, "at": np.array([0, 5])}, {"present": "past"})
    assert 0 < touched_share(cache) < 0.1
    expected = np.zeros_like(cache)
    expected[0, :, :3], expected[1, :, 5:8] = new
    assert_close(cache, expected, 0)


@pytest.mark.parametrize("capacity", [None, 64])
def test_a_past_that_is_not_an_output_is_never_written(capacity):
    session = fractile.Session(grouped_decoder())
    for past in range(4, 9):
        feeds = decoder_feeds(past, capacity=capacity)
        session.run(feeds)
        assert_close(feeds, decoder_feeds(past, capacity=capacity), 0)


@pytest.mark.parametrize("target", [*TARGETS, "ascend-sim"])
def test_a_later_reader_of_the_past_sees_it_unchanged(target):
    session = fractile.Session(scatter_model(node("Sub", "present past", "change")), target=target)
    feeds = {"past": normal(1, 2, 9, 4), "new": normal(1, 2, 2, 4), "at": np.array([3])}
    expected = session.run(feeds)
    assert np.count_nonzero(expected["change"]) == feeds["new"].size
    assert_close(session.run(feeds, out={"present": feeds["past"]}), expected, 0)


GRAPHS = {
    "element-wise": [node("Add", "a b", "c"), node("Neg", "b", "d")],
    "chained": [node("Softmax", "b", "t"), node("Add", "a t", "c"), node("Softmax", "c", "d")],
    "transposed": [node("Transpose", "a", "t"), node("Add", "a t", "c"), node("Transpose", "b", "d")],
    "products": [node("MatMul", "a b", "c"), node("MatMul", "b a", "d")],
    "swapped": [node("Identity", "b", "c"), node("Identity", "a", "d")],
    "handed on": [
        node("SequenceConstruct", "a b", "both"),
        node("Neg", "a", "c"),
        node("SequenceAt", "both zero", "first"),
        node("Add", "first c", "t"),
        node("Add", "t b", "d"),
    ],
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("graph", GRAPHS)
def test_any_overlap_of_inputs_and_outputs_gives_the_right_result(graph, target):
    serialised = model(GRAPHS[graph], {"a": (F32, [8, 8]), "b": (F32, [8, 8])}, "c d", {"zero": 0})
    session = fractile.Session(serialised, target=target)
    for starts in [(0, 64, 0, 64), (0, 64, 64, 0), (0, 0, 0, 64), (0, 64, 0, 128), (0, 64, 1, 70), (5, 9, 0, 64)]:
        memory = normal(192)
        a, b, c, d = (memory[start : start + 64].reshape(8, 8) for start in starts)
        expected = run_onnxruntime(serialised, {"a": a.copy(), "b": b.copy()})
        session.run({"a": a, "b": b}, out={"c": c, "d": d})
        assert_close({"c": c, "d": d}, expected, what=str(starts))
