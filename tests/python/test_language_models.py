"""Each family of language models reads a prompt and takes steps as it does in ONNX Runtime."""

import fractile
import numpy as np
import pytest
from language_models import FAMILIES, LAYERS, VOCABULARY, WINDOW, cache_names, language_model
from models import TARGETS, assert_close, run_onnxruntime

WINDOWED = [name for name, family in FAMILIES.items() if family.has_window]


def conversation(run, family, prompts, steps, capacities, dtype):
    """The logits of the tokens that count, run by run. Prompts are padded on the right."""
    random = np.random.default_rng(0)
    batch = len(prompts)
    past = {
        name: np.zeros((batch, family.kv_heads, capacities[i // 2], family.head_size), dtype)
        for i, name in enumerate(cache_names())
    }
    mask = np.zeros((batch, 0), np.int64)
    logits = []
    for added in [prompts, *([tokens] * batch for tokens in steps)]:
        counts = np.arange(max(added)) < np.reshape(added, (batch, 1))
        mask = np.concatenate([mask, counts], 1)
        outputs = run({"input_ids": random.integers(VOCABULARY, size=counts.shape), "attention_mask": mask} | past)
        past = {name: outputs[present] for name, present in cache_names().items()}
        logits.append(outputs["logits"][counts])
    return logits


def check_family(name, prompts, steps, capacities=(0,) * LAYERS, dtype=np.float32, slides=False, max_error=1e-5):
    serialised = language_model(FAMILIES[name], dtype, slides)
    script = (FAMILIES[name], prompts, steps, capacities, dtype)
    expected = conversation(lambda feeds: run_onnxruntime(serialised, feeds), *script)
    for target in TARGETS:
        session = fractile.Session(serialised, target=target)
        assert_close(conversation(session.run, *script), expected, max_error, target)
    kernels = [each["kernel"] for each in fractile.Session(serialised).explain("json")["nodes"]]
    assert kernels.count("attention.cached") == LAYERS


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("capacity", [0, 150], ids=["growing", "fixed"])
def test_a_prompt_in_chunks_and_then_steps(name, capacity):
    check_family(name, [9], [1, 1, 3, 1, 110, 1, 2], [capacity] * LAYERS)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("capacity", [0, 40], ids=["growing", "fixed"])
def test_a_batch_of_different_lengths(name, capacity):
    check_family(name, [20, 3, 11], [1] * 5, [capacity] * LAYERS)


@pytest.mark.parametrize("name", WINDOWED)
@pytest.mark.parametrize("slack", [0, 3])
def test_a_sliding_cache(name, slack):
    capacities = [WINDOW + slack, 60]
    check_family(name, [4], [1] * 9 + [2, 20, 1, 5, 1], capacities, slides=True)
    check_family(name, [11, 11], [1] * 8, capacities, slides=True)


@pytest.mark.parametrize("name", ["llama3", "gemma3"])
def test_float16(name):
    # ONNX Runtime rounds every layer's result to float16, of which one step is 1e-3.
    check_family(name, [20, 7], [1] * 3, dtype=np.float16, max_error=5e-3)
