"""Asks a language model a question, and then a second one in the same chat.

The folder is from onnxruntime-genai's builder, Optimum or transformers.js.
"""

import argparse
from pathlib import Path

import fractile


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=100, help="the most in an answer (default: %(default)s)")
    options = parser.parse_args()

    generator = fractile.Generator(options.folder)
    messages = []
    for question in (options.question, "Say that in fewer words."):
        messages.append({"role": "user", "content": question})
        answer = ""
        # The generator keeps its cache, so the second turn reads only the new question.
        for piece in generator.chat(messages, max_tokens=options.tokens):
            print(piece, end="", flush=True)
            answer += piece
        print()
        messages.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    main()
