"""Ranks sentences by how close they are in meaning to a query, with all-MiniLM-L6-v2."""

import argparse
import statistics
import timeit

import fractile
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TIMED_RUNS = 20

QUERY = "How do I bake bread at home?"
SENTENCES = [
    "Jupiter has more than ninety moons.",
    "Knead the dough, let it rise for an hour, then put it in a hot oven.",
    "The restaurant serves soup for lunch.",
    "The train to Vienna leaves at noon.",
    "A simple recipe for baking a loaf in your own kitchen.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    encodings = tokenizer.encode_batch([options.query, *options.sentences], padding=Padding())
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}

    session = fractile.Session(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    tokens = session.run(inputs)["last_hidden_state"]

    # A sentence's embedding is the direction of the sum of its tokens' vectors, padding left out.
    sums = (tokens * mask[..., np.newaxis]).sum(axis=1)
    embeddings = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    similarities = embeddings[1:] @ embeddings[0]

    print(options.query)
    for index in np.argsort(-similarities):
        print(f"  {similarities[index]:6.3f}  {options.sentences[index]}")

    seconds = statistics.median(timeit.repeat(lambda: session.run(inputs), number=1, repeat=TIMED_RUNS))
    print(f"\n{seconds * 1e3:.1f} ms for {ids.shape[0]} sentences of {ids.shape[1]} tokens ({fractile.isa()})")


if __name__ == "__main__":
    main()
