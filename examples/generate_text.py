"""Continues a text with a language model, such as the DistilGPT2 that `./dev zoo distilgpt2` exports.

The model's inputs and outputs have the names that Optimum gives them, with a key and value cache.
"""

import argparse
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import fractile
import numpy as np
from tokenizers import Tokenizer

PAST, PRESENT = "past_key_values.", "present."


def empty_cache(session: fractile.Session) -> dict[str, Any]:
    cache = {}
    for info in session.inputs:
        if info.name.startswith(PAST) and info.shape:
            _batch, heads, _length, head_size = info.shape
            assert isinstance(heads, int) and isinstance(head_size, int)
            cache[info.name] = np.zeros((1, heads, 0, head_size), info.dtype)
    return cache


def generate(session: fractile.Session, prompt: list[int]) -> Iterator[int]:
    """Yields the likeliest token at each step. After the prompt, a run sees only the newest token and the cache."""
    cache, ids, length = empty_cache(session), prompt, len(prompt)
    while True:
        inputs = {
            "input_ids": np.array([ids], np.int64),
            "attention_mask": np.ones((1, length), np.int64),
            "position_ids": np.arange(length - len(ids), length, dtype=np.int64)[np.newaxis],
            **cache,
        }
        outputs = session.run({info.name: inputs[info.name] for info in session.inputs})
        cache = {name: outputs[name.replace(PAST, PRESENT)] for name in cache}
        ids, length = [int(outputs["logits"][0, -1].argmax())], length + 1
        yield ids[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("tokenizer", type=Path, help="the model's tokenizer.json")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=30, help="how many to add (default: %(default)s)")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(options.tokenizer).compile()
    prompt = list(tokenizer.encode(options.prompt, padding=None).ids)
    added = islice(generate(fractile.Session(options.model), prompt), options.tokens)
    print(tokenizer.decode([*prompt, *added]))


if __name__ == "__main__":
    main()
