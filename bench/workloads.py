"""The benchmark's rows: a model and the work that is timed on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bench import cache, text
from bench.cache import Tensors
from bench.catalog import MODELS
from bench.quantise import QUANTISATIONS
from bench.runtimes import Runner

GPT2_TOKENS = 128
MINILM_SHAPES = ((1, 16), (1, 128), (32, 128))

Work = Callable[[Runner], Tensors]


@dataclass(frozen=True)
class Row:
    name: str
    model: str
    prepare: Callable[[], Work]  # Makes the inputs, which is not timed.
    meets_new_shapes: bool = False  # Each repetition gets a new session, so that none has seen the shapes before.


def one_run(inputs: Tensors) -> Work:
    return lambda run: run(inputs)


def saved_inputs(model: str) -> Work:
    return one_run(cache.load_inputs(model))


def embed(batch: int, length: int) -> Work:
    ids = text.prose_tokens(text.MINILM, batch, length)
    return one_run({"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)})


def prefill() -> Work:
    return one_run(text.gpt2_inputs(text.prose_tokens(text.DISTILGPT2, 1, GPT2_TOKENS)))


def decode() -> Work:
    """One token a step with a growing cache. The tokens are given, so that all runtimes do the same work."""
    steps = np.split(text.prose_tokens(text.DISTILGPT2, 1, GPT2_TOKENS), GPT2_TOKENS, axis=1)

    def work(run: Runner) -> Tensors:
        outputs: Tensors = {}
        for ids in steps:
            outputs = run(text.gpt2_inputs(ids, outputs))
        return outputs

    return work


def rows_of(model: str) -> list[Row]:
    family = model.removesuffix(cache.DYNAMO_SUFFIX)
    if family.startswith("minilm"):
        return [Row(f"{model}:{n}x{length}", model, partial(embed, n, length)) for n, length in MINILM_SHAPES]
    if family == "distilgpt2":
        return [Row(f"{model}:prefill", model, prefill), Row(f"{model}:decode", model, decode, meets_new_shapes=True)]
    return [Row(model, model, partial(saved_inputs, model))]


def find_rows(name: str) -> list[Row]:
    """All rows of a model, or the one row of that name; none if there is no such thing."""
    model = name.partition(":")[0]
    return [row for row in rows_of(model) if name in (model, row.name)] if model in MODELS else []


STANDARD_MODELS = (
    "resnet18",
    "resnet50",
    "mobilenet_v2",
    "efficientnet_b0",
    "convnext_tiny",
    "vit_base",
    "minilm",
    "distilgpt2",
    "whisper_encoder",
    "piper",
    "rapidocr_det",
)
QUANTISED_ROWS = tuple(one.name + (":1x128" if one.source == "minilm" else "") for one in QUANTISATIONS)
