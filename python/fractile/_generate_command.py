"""`fractile generate`."""

import argparse
import contextlib
import sys
from collections.abc import Sequence
from typing import Any

from fractile import _command
from fractile._error import Error
from fractile._generator import OPTIONS, Generation, Generator


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fractile generate",
        description="Answers or continues text with a language model. Without --prompt it is a chat.",
    )
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="From onnxruntime-genai's builder, Optimum or transformers.js; or a plan")
    add("--prompt", metavar="TEXT", help="Answer this and exit; - reads it from standard input")
    add("--system", metavar="TEXT", help="The system message")
    add("--raw", action="store_true", help="Continue the text as it is, without the chat template")
    add("--max-tokens", type=int, metavar="N", help="Of each answer; by default, as many as fit")
    add("--max-length", type=int, metavar="N", help="Of the whole text; by default, the model's context")
    add("--temperature", type=float, metavar="T", help="0 takes the likeliest token; the default is the folder's")
    add("--top-k", type=int, metavar="K", help="Sample from only the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="Sample from only the likeliest tokens whose probabilities sum to P")
    add("--repetition-penalty", type=float, metavar="R", help="Above 1, it makes tokens of the text less likely")
    add("--seed", type=int, metavar="N", help="Equal seeds give equal samples")
    add("--no-draft", dest="draft", action="store_false", help="Never check several guessed tokens in one run")
    add("--threads", type=int, metavar="N", help="Default: all that this process may use")
    add("--precision", help="As for the other commands")
    add("--map-weights", action="store_true", help="Read weights where they lie in the file, without a copy")
    return parser


class Conversation:
    """Prints answers as they are computed."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.generator = Generator(
            arguments.folder,
            threads=arguments.threads,
            precision=arguments.precision,
            max_length=arguments.max_length,
            map_weights=arguments.map_weights,
        )
        self.options = {name: value for name, value in vars(arguments).items() if name in OPTIONS}
        self.generator.generate([0], **self.options)  # This checks the options before anyone types.
        self.is_raw = not self.generator.has_chat_template or arguments.raw
        if self.is_raw and arguments.system is not None:
            raise Error(
                "--system needs a chat template, and " + ("--raw is given" if arguments.raw else "there is none")
            )
        self.messages: list[dict[str, Any]] = []
        if arguments.system is not None:
            self.messages.append({"role": "system", "content": arguments.system})

    def answer(self, prompt: str) -> None:
        if not prompt:
            raise Error("the prompt is empty")
        asked = [*self.messages, {"role": "user", "content": prompt}]
        generation: Generation[str] = (
            self.generator.generate(prompt, **self.options)
            if self.is_raw
            else self.generator.chat(asked, **self.options)
        )
        pieces = []
        try:
            for piece in generation:
                pieces.append(piece)
                print(piece, end="", flush=True)
        finally:
            generation.close()
            print(flush=True)
            if pieces:
                self.messages = [*asked, {"role": "assistant", "content": "".join(pieces)}]
        if generation.end == "max_length":
            _command.report(
                "note", f"the answer was cut short, as the context of {self.generator.max_length} tokens is full"
            )

    def chat_on_terminal(self) -> None:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  It gives input() its editing keys.
        print("Ctrl-C stops an answer, and Ctrl-D ends the chat.", file=sys.stderr)
        while True:
            try:
                line = input("> ")
            except EOFError:
                print()
                return
            try:
                if line.strip():
                    self.answer(line)
            except KeyboardInterrupt:
                pass
            except Error as error:
                _command.report("error", error)


def _generate(arguments: argparse.Namespace) -> int:
    conversation = Conversation(arguments)
    if arguments.prompt is not None:
        conversation.answer(sys.stdin.read() if arguments.prompt == "-" else arguments.prompt)
    elif sys.stdin.isatty():
        conversation.chat_on_terminal()
    else:
        for line in filter(str.strip, sys.stdin):
            conversation.answer(line.rstrip("\r\n"))
    return 0


def main(words: Sequence[str]) -> int:
    return _command.run(_generate, _parser().parse_args(words))
