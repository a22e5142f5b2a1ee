"""Real text, prepared as each text model expects."""

import numpy as np
from tokenizers import CompiledTokenizer, Padding, Tokenizer

from bench.cache import REPOSITORY, Array, Tensors, hub_file, wheel_file

MINILM = "Xenova/all-MiniLM-L6-v2"
DISTILGPT2 = "distilbert/distilgpt2"
MAGIKA = "magika==1.0.3"
GPT2_LAYERS, GPT2_HEADS, GPT2_HEAD_SIZE = 6, 12, 64

# A query, then candidates from the closest in meaning to the farthest.
SENTENCES = (
    "How do I bake bread at home?",
    "A simple recipe for baking a loaf of bread in your own kitchen.",
    "Knead the dough, let it rise for an hour, then put it in a hot oven.",
    "The restaurant serves soup for lunch.",
    "Jupiter has more than ninety moons.",
)
REVIEWS = ("A warm, funny film that I would gladly watch again.", "Dull and far too long.")
PROMPT = "The history of the printing press begins in"


def tokenizer(repository: str) -> CompiledTokenizer:
    return Tokenizer.from_file(hub_file(repository, "tokenizer.json")).compile()


def bert_inputs(sentences: tuple[str, ...]) -> Tensors:
    """MiniLM and DistilBERT share BERT's uncased vocabulary."""
    encodings = tokenizer(MINILM).encode_batch(sentences, padding=Padding())
    return {
        "input_ids": np.array([encoding.ids for encoding in encodings], np.int64),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings], np.int64),
    }


def minilm_inputs() -> Tensors:
    inputs = bert_inputs(SENTENCES)
    return {**inputs, "token_type_ids": np.zeros_like(inputs["input_ids"])}


def review_inputs() -> Tensors:
    return bert_inputs(REVIEWS)


def prose_tokens(repository: str, batch: int, length: int) -> Array:
    """As many tokens of running text as a benchmark needs."""
    prose = " ".join((REPOSITORY / "LICENSE").read_text().split())
    ids = tokenizer(repository).encode(prose, padding=None, truncation=None).ids
    return np.resize(np.array(ids, np.int64), (batch, length))


def gpt2_inputs(ids: Array, previous: Tensors | None = None) -> Tensors:
    """Inputs that continue from the outputs of the previous step, or that start with an empty cache."""
    batch, length = ids.shape
    empty = np.zeros((batch, GPT2_HEADS, 0, GPT2_HEAD_SIZE), np.float32)
    slots = [f"{layer}.{part}" for layer in range(GPT2_LAYERS) for part in ("key", "value")]
    past = {f"past_key_values.{slot}": previous[f"present.{slot}"] if previous else empty for slot in slots}
    start = past["past_key_values.0.key"].shape[2]
    return {
        "input_ids": ids,
        "attention_mask": np.ones((batch, start + length), np.int64),
        "position_ids": np.tile(np.arange(start, start + length, dtype=np.int64), (batch, 1)),
        **past,
    }


def prompt_inputs() -> Tensors:
    return gpt2_inputs(np.array([tokenizer(DISTILGPT2).encode(PROMPT).ids], np.int64))


def magika_inputs() -> Tensors:
    """The first and the last KiB of a Python file."""
    source = wheel_file(MAGIKA, "magika/magika.py").strip()
    return {"bytes": np.array([list(source[:1024] + source[-1024:])], np.int32)}
