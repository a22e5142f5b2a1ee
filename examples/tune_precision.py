"""Finds the fastest mix of precisions that keeps all-MiniLM-L6-v2 within an error budget, and then uses it."""

import argparse
from pathlib import Path
from typing import Any

import fractile
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import CompiledTokenizer, Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

# Samples should be like the inputs to come. The more there are, the surer the result.
SAMPLES = [
    "The ferry was cancelled because of the storm.",
    "Please send the signed contract by Friday.",
    "Which plants grow well in the shade?",
    "She won the final in three sets.",
    "Interest rates stayed where they were this month.",
    "My laptop no longer wakes from sleep.",
]
UNSEEN = "The museum opens at ten on Sundays."


def inputs_for(tokenizer: CompiledTokenizer, sentence: str) -> dict[str, Any]:
    ids = np.array([tokenizer.encode(sentence, padding=None).ids], np.int64)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", type=Path, help="the JSON file to write")
    parser.add_argument("--max-error", type=float, default=0.02, help="default: %(default)s")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    exact = fractile.Session(model)
    samples = [inputs_for(tokenizer, sentence) for sentence in SAMPLES]
    print(fractile.tune(exact, samples, options.max_error, output=options.recipe, progress=True))

    tuned = fractile.Session(model, precision=options.recipe)
    got, wanted = (session.run(inputs_for(tokenizer, UNSEEN))["last_hidden_state"] for session in (tuned, exact))
    print(f"error on a new sentence: {np.linalg.norm(got - wanted) / np.linalg.norm(wanted):.4f}")


if __name__ == "__main__":
    main()
