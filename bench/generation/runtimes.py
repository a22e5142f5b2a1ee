"""Fractile, onnxruntime-genai and llama.cpp behind one interface. A library is imported when it is first opened."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Protocol

import numpy as np

from bench.cache import Array
from bench.generation import llama_build
from bench.generation.models import Model

FRACTILE = "Fractile"
GENAI = "genai"
LLAMA = "llama.cpp"
LLAMA_FLASH = "llama.cpp, flash attention"


class Runtime(Protocol):
    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        """Exactly `count` greedy tokens. What the prompt shares with the previous one is not read again."""


def reusable(previous: list[int], prompt: list[int]) -> int:
    """How many of the prompt's tokens the cache holds. The last is always read, for its logits."""
    limit = min(len(previous), len(prompt) - 1)
    return next((i for i in range(limit) if previous[i] != prompt[i]), limit)


class Fractile:
    def __init__(
        self, model: Model, threads: int, max_length: int, plan: Path | None = None, precision: str | None = None
    ) -> None:
        import fractile

        self.generator = fractile.Generator(
            plan or model.folder, threads=threads, max_length=max_length, precision=precision
        )

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        return self.generator.generate(prompt, max_tokens=count, temperature=0, stop=[], draft=False)

    def generate_batch(self, prompts: list[list[int]], count: int) -> list[list[int]]:
        return self.generator.generate_batch(prompts, max_tokens=count, temperature=0, stop=[], draft=False)

    def logits(self, ids: list[int]) -> Array:
        return self.generator.logits(ids)


class Genai:
    def __init__(self, model: Model, threads: int, max_length: int) -> None:
        genai = import_module("onnxruntime_genai")
        config = genai.Config(str(model.folder))
        config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
        self.model = genai.Model(config)
        options = genai.GeneratorParams(self.model)
        options.set_search_options(do_sample=False, min_length=max_length, max_length=max_length)  # No early end.
        self.generator = genai.Generator(self.model, options)
        self.previous: list[int] = []

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        kept = reusable(self.previous, prompt)
        self.generator.rewind_to(kept)
        self.generator.append_tokens(np.array(prompt[kept:], np.int32))
        self.previous = prompt
        for _ in range(count):
            self.generator.generate_next_token()
            yield int(self.generator.get_next_tokens()[0])


class Llama:
    """llama.cpp's C interface with its defaults, which include a float16 cache and repacked weights."""

    def __init__(self, model: Model, threads: int, max_length: int, flash: bool) -> None:
        self.api = api = llama_build.library()
        weights = api.llama_model_load_from_file(bytes(model.gguf), api.llama_model_default_params())
        options = api.llama_context_default_params()
        options.n_ctx = options.n_batch = max_length
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = api.LLAMA_FLASH_ATTN_TYPE_ENABLED if flash else api.LLAMA_FLASH_ATTN_TYPE_DISABLED
        self.context = weights and api.llama_init_from_model(weights, options)
        if not self.context:
            raise RuntimeError(f"llama.cpp cannot open {model.gguf}")
        self.vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(weights))
        self.batch = api.llama_batch_init(max_length, 0, 1)
        self.previous: list[int] = []

    def read(self, ids: list[int], start: int, rows: int = 1) -> Array:
        """Puts the tokens at a position, in place of all from there on. Returns the logits of the last `rows`."""
        self.api.llama_memory_seq_rm(self.api.llama_get_memory(self.context), 0, start, -1)
        batch = self.batch
        batch.n_tokens = len(ids)
        for i, token in enumerate(ids):
            batch.token[i], batch.pos[i], batch.logits[i] = token, start + i, i >= len(ids) - rows
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, 0
        if status := self.api.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        return np.ctypeslib.as_array(self.api.llama_get_logits(self.context), (rows, self.vocabulary))

    def generate(self, prompt: list[int], count: int) -> Iterator[int]:
        start = reusable(self.previous, prompt)
        self.previous = prompt
        ids = prompt[start:]
        for _ in range(count):
            token = int(self.read(ids, start).argmax())
            yield token
            start, ids = start + len(ids), [token]

    def logits(self, ids: list[int]) -> Array:
        self.previous = ids
        return self.read(ids, 0, len(ids)).copy()


OPENERS: dict[str, Callable[[Model, int, int], Runtime]] = {
    FRACTILE: Fractile,
    GENAI: Genai,
    LLAMA: partial(Llama, flash=False),
    LLAMA_FLASH: partial(Llama, flash=True),
}

IMPORTERS: dict[str, Callable[[], object]] = {
    FRACTILE: partial(import_module, "fractile"),
    GENAI: partial(import_module, "onnxruntime_genai"),
    LLAMA_FLASH: llama_build.library,
}
