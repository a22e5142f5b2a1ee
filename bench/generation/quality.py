"""Whether Fractile's tokens and logits are as good as ONNX Runtime's. Each function here expects a fresh process."""

from collections.abc import Callable
from dataclasses import dataclass
from pydoc_data.topics import topics

import numpy as np
import onnx

from bench.cache import Array
from bench.generation.models import Model
from bench.generation.runtimes import FRACTILE, LLAMA, Fractile, Llama
from bench.runtimes import onnxruntime_options, onnxruntime_session
from bench.text import tokenizer

ONNXRUNTIME = "ORT"
ROUNDED = "Fractile's own rounding"  # Of the float32 model, with --precision.
SCORED_TOKENS = 1024
GREEDY_PROMPT_TOKENS = 32
GREEDY_STEPS = 300
TIE = 1e-3  # Logits this close may change places when float32 sums are taken in another order.
MAX_DIVERGENCE_RATIO = 1.05


@dataclass(frozen=True)
class Agreement:
    """Counts of greedy steps."""

    equal: int
    tied: int
    different: int


def sample_text(model: Model, text: str | None = None) -> list[int]:
    """By default, prose from Python's manual."""
    text = " ".join((text or topics["execmodel"]).split())
    return list(tokenizer(model.repository).encode(text, padding=None, truncation=None).ids[:SCORED_TOKENS])


def onnxruntime_logits(model: Model, ids: list[int], threads: int) -> Array:
    """One row for each token. The builder's graph keeps the last position alone, by a Gather and an Unsqueeze."""
    proto = onnx.load(model.folder / "model.onnx", load_external_data=False)
    producers = {output: node for node in proto.graph.node for output in node.output}
    head = producers["logits"]
    head.input[0] = producers[producers[head.input[0]].input[0]].input[0]
    proto.graph.output[0].type.tensor_type.shape.dim[1].dim_param = "sequence_length"
    options = onnxruntime_options(threads)
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(model.folder))
    session = onnxruntime_session(proto.SerializeToString(), options)
    decoder = model.decoder()
    empty = np.zeros((1, decoder["num_key_value_heads"], 0, decoder["head_size"]), np.float32)
    inputs: dict[str, Array] = {one.name: empty for one in session.get_inputs()}
    inputs.update(input_ids=np.array([ids], np.int64), attention_mask=np.ones((1, len(ids)), np.int64))
    logits: Array = session.run(["logits"], inputs)[0][0]
    return logits


def greedy_agreement(model: Model, threads: int) -> Agreement:
    """ONNX Runtime scores the text that Fractile wrote, so every step is checked, even those after a tie."""
    prompt = sample_text(model)[:GREEDY_PROMPT_TOKENS]
    tokens = list(Fractile(model, threads, SCORED_TOKENS).generate(prompt, GREEDY_STEPS))
    logits = onnxruntime_logits(model, prompt + tokens[:-1], threads)[len(prompt) - 1 :]
    shortfall = logits.max(axis=1) - logits[np.arange(GREEDY_STEPS), tokens]
    equal, close = int((shortfall == 0).sum()), int((shortfall <= TIE).sum())
    return Agreement(equal, close - equal, GREEDY_STEPS - close)


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    result: Array = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return result


def divergence_from(original: Model, ids: list[int], threads: int) -> Callable[[Array], float]:
    """A function that gives the mean KL divergence of logits from ONNX Runtime's in float32."""
    reference = log_softmax(onnxruntime_logits(original, ids, threads))
    probabilities = np.exp(reference)
    return lambda logits: float((probabilities * (reference - log_softmax(logits))).sum(dtype=np.float64) / len(ids))


def divergences(models: list[Model], threads: int) -> dict[str, dict[str, float]]:
    """By model and runtime. The models are of one size."""
    ids = sample_text(models[0])
    divergence = divergence_from(models[0].original, ids, threads)
    return {
        model.name: {
            FRACTILE: divergence(Fractile(model, threads, SCORED_TOKENS).logits(ids)),
            ROUNDED: divergence(Fractile(model.original, threads, SCORED_TOKENS, None, model.precision).logits(ids)),
            ONNXRUNTIME: divergence(onnxruntime_logits(model, ids, threads)),
            LLAMA: divergence(Llama(model, threads, SCORED_TOKENS, flash=True).logits(ids)),
        }
        for model in models
    }
