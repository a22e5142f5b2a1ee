"""A compiled language model."""

import json
import operator
import os
import pathlib
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Generic, TypeVar, overload

from fractile import _core
from fractile._arrays import Array, from_tensor
from fractile._error import Error
from fractile._session import Path, session_options
from fractile._text import Message, Text

Piece = TypeVar("Piece", int, str)
Result = TypeVar("Result")
OPTIONS = ("max_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "seed", "stop", "draft")


def _tokens(given: Any, role: str = "the prompt") -> list[int]:
    try:
        tokens = [operator.index(token) for token in given]
    except TypeError:
        raise Error(f"{role} must be a flat sequence of token ids, which are integers") from None
    if tokens and max(max(tokens), -min(tokens)) >= 2**63:
        raise Error(f"{role} holds a token that is not in the vocabulary")
    return tokens


def _options(given: Mapping[str, Any]) -> _core.GenerateOptions:
    options = _core.GenerateOptions()
    for name, value in given.items():
        if name not in OPTIONS:
            raise TypeError(f"there is no option {name!r}; the options are {', '.join(OPTIONS)}")
        try:
            if value is not None:
                setattr(options, name, _tokens(value, name) if name == "stop" else value)
        except TypeError:
            raise Error(f"{name} cannot be {value!r}") from None
    return options


class Generation(Generic[Piece]):
    """An iterator over the tokens or the text that continue one prompt. Each step computes what it gives."""

    def __init__(self, generation: _core.Generation, pieces: Iterator[Piece]) -> None:
        self._generation: _core.Generation | None = generation
        self._pieces: Iterator[Piece] = pieces
        self._lock = threading.RLock()

    def __iter__(self) -> "Generation[Piece]":
        return self

    def __next__(self) -> Piece:
        with self._lock:
            return next(self._pieces)

    def close(self) -> None:
        """Ends it early, and leaves its cache to the generator's next call. Dropping it does the same."""
        with self._lock:
            self._pieces = iter(())
            if self.end is None:
                self._generation = None

    @property
    def end(self) -> str | None:
        """Why it ended: "stop", "max_tokens" or "max_length". It is None until then, and if it was closed early."""
        with self._lock:
            return self._generation.end() if self._generation else None


class Generator:
    """A compiled language model. Any number of threads and iterators may use it at once.

    Args:
        model: a folder from onnxruntime-genai's builder, Optimum or transformers.js, one of its .onnx files, or a plan.
        max_length: the most tokens in a prompt and its continuation together. By default, the model's whole context.
        seed: for the calls that sample and give none of their own.

    The other arguments are those of a Session.

    `generate`, `generate_batch` and `chat` take these options:
        max_tokens: by default, as many as fit.
        temperature: 0 takes the likeliest token. Without it, the folder's own settings fill in it and the next three.
        top_k: sample from only this many of the likeliest tokens.
        top_p: sample from only the likeliest tokens that make up this share of the probability.
        repetition_penalty: above 1, it makes the tokens of the text so far less likely.
        seed: equal seeds give equal samples.
        stop: the token ids that end it, and are not given. None means the model's own end tokens.
        draft: check several guessed tokens in one run where the text repeats itself. True by default.
    """

    def __init__(
        self,
        model: Path,
        *,
        threads: int | None = None,
        precision: Path | Mapping[str, Any] | None = None,
        max_length: int | None = None,
        seed: int | None = None,
        map_weights: bool = False,
        target: str | None = None,
        plugins: Sequence[Path] = (),
    ) -> None:
        if not isinstance(model, str | os.PathLike):
            raise Error(f"the model must be the path of a folder or a file, not {type(model).__name__}")
        if max_length is not None and not (hasattr(max_length, "__index__") and 0 < max_length < 2**31):
            raise Error(f"max_length cannot be {max_length!r}")
        options = session_options(
            threads=threads,
            precision=json.dumps(dict(precision)) if isinstance(precision, Mapping) else precision,
            seed=seed,
            map_weights=map_weights,
            target=target,
            plugins=plugins,
        )
        self._generator = _core.Generator.open(os.fsencode(model), options, max_length or 0)
        self.folder = pathlib.Path(os.fsdecode(self._generator.folder()))
        self.model_path = pathlib.Path(os.fsdecode(self._generator.model_path()))
        self.vocabulary_size = self._generator.vocabulary_size()
        self.max_length = self._generator.max_length()
        self.end_tokens = self._generator.end_tokens()
        for notice in self._generator.notices():
            warnings.warn(notice, stacklevel=2)

    def _run(self, call: Callable[..., Result], *arguments: Any) -> Result:
        """Makes a call that runs the model, and warns of the notices that it adds."""
        known = len(self._generator.notices())
        result = call(*arguments)
        for notice in self._generator.notices()[known:]:
            warnings.warn(notice, stacklevel=3)
        return result

    def _added(self, generation: _core.Generation) -> Iterator[int]:
        return iter(partial(self._run, generation.next), None)

    def save(self, path: Path) -> None:
        """Writes a plan: one file with the model in this precision, its settings, tokenizer and chat template."""
        self._generator.save(os.fsencode(path))

    @property
    def runs(self) -> int:
        """How often the model has been run."""
        return self._generator.runs()

    @property
    def tokens_read(self) -> int:
        """How many tokens those runs have read."""
        return self._generator.tokens_read()

    @cached_property
    def _text(self) -> Text:
        return Text(self.folder, self._generator.file)

    @property
    def has_chat_template(self) -> bool:
        return self._text.has_template

    def encode(self, text: str) -> list[int]:
        """The tokens of a text, with those that the tokenizer puts at its start."""
        return self._text.encode(text)

    def decode(self, tokens: Iterable[int]) -> str:
        """The text of tokens, without the special ones."""
        return self._text.decode(_tokens(tokens, "the text"))

    def encode_chat(self, messages: Sequence[Message], variables: Mapping[str, Any] | None = None) -> list[int]:
        """The tokens that ask for the assistant's next turn. `variables`, such as `tools`, go to the chat template."""
        is_list = isinstance(messages, Sequence) and all(isinstance(each, Mapping) for each in messages)
        if not is_list or not messages or not all("role" in each for each in messages):
            raise Error('messages must be a list such as [{"role": "user", "content": "Hello"}]')
        return self._text.encode(self._text.render(messages, variables or {}), add_special_tokens=False)

    def _prompt(self, prompt: str | Iterable[int]) -> list[int]:
        return self.encode(prompt) if isinstance(prompt, str) else _tokens(prompt)

    @overload
    def generate(self, prompt: str, **options: Any) -> Generation[str]: ...
    @overload
    def generate(self, prompt: Iterable[int], **options: Any) -> Generation[int]: ...
    def generate(self, prompt: str | Iterable[int], **options: Any) -> Generation[Any]:
        """Continues token ids with token ids, or text with pieces of text."""
        tokens = self._prompt(prompt)
        generation = self._generator.generate(tokens, _options(options))
        added = self._added(generation)
        if isinstance(prompt, str):
            return Generation(generation, self._text.stream(added, after=tokens))
        return Generation(generation, added)

    def generate_batch(self, prompts: Iterable[str | Iterable[int]], **options: Any) -> list[Any]:
        """What `generate` gives for each prompt, as a list of ids or as one text. They are computed together."""
        if isinstance(prompts, str):
            raise Error("prompts must be a list of prompts, but is one text")
        given = list(prompts)
        tokens = [self._prompt(prompt) for prompt in given]
        answers = self._run(self._generator.generate_batch, tokens, _options(options))
        return [
            "".join(self._text.stream(answer, after=start)) if isinstance(prompt, str) else answer
            for prompt, start, answer in zip(given, tokens, answers, strict=True)
        ]

    def chat(
        self, messages: Sequence[Message], *, variables: Mapping[str, Any] | None = None, **options: Any
    ) -> Generation[str]:
        """The assistant's next turn, in pieces of text. Only what the last call has not read is read."""
        tokens = self.encode_chat(messages, variables)
        if options.get("stop") is None:
            options["stop"] = self.end_tokens + self._text.end_tokens
        generation = self._generator.generate(tokens, _options(options))
        return Generation(generation, self._text.stream(self._added(generation)))

    def logits(self, prompt: str | Iterable[int]) -> Array:
        """Float32, with one row for each token. A row scores every token of the vocabulary as the next."""
        return from_tensor(self._run(self._generator.logits, self._prompt(prompt)))
