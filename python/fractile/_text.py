"""The tokenizer and the chat template of a language model's folder. They need the extra `fractile[text]`."""

import importlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from fractile._error import Error

if TYPE_CHECKING:
    import jinja2

Message = Mapping[str, Any]
# What a decoder gives for a character that still lacks some of its bytes.
INCOMPLETE = "\ufffd"
# Enough of a prompt's last tokens to hold a whole character, which tells the decoder that the text has begun.
CONTEXT_TOKENS = 8


def _require(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise Error(f"text needs the package {package}: pip install 'fractile[text]'", "unsupported") from error


def _refuse(message: str) -> NoReturn:
    raise Error(f"the chat template refuses these messages: {message}")


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Unlike Jinja's own filter, this escapes no HTML and keeps the order of keys, as templates expect."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _environment() -> "jinja2.Environment":
    _require("jinja2")
    from jinja2 import ext, nodes, parser, sandbox

    class GenerationTag(ext.Extension):
        """Marks the assistant's text for training, and changes nothing in a prompt."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, source: parser.Parser) -> list[nodes.Node]:
            next(source.stream)
            return source.parse_statements(("name:endgeneration",), drop_needle=True)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[ext.loopcontrols, GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
    return environment


class Text:
    """Turns text into tokens and back."""

    def __init__(self, folder: Path, file: Callable[[str], bytes | None]) -> None:
        self._folder = folder
        self._file = file
        tokenizers = _require("tokenizers")
        if not hasattr(tokenizers, "CompiledTokenizer"):
            raise Error("text needs tokenizers 1.0 or later: pip install 'fractile[text]'", "unsupported")
        path = folder / "tokenizer.json"
        source = self._read(path.name)
        if source is None:
            raise Error(f"{path}: cannot open: there is no such file, and text needs it", "io")
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(source).compile()
        except Exception as error:
            raise Error(f"{path}: it is damaged: {error}", "invalid_model") from None

    def _read(self, name: str) -> str | None:
        contents, path = self._file(name), self._folder / name
        if contents is None:
            return None
        if contents.startswith(b"version https://git-lfs"):
            raise Error(f"{path}: it is a Git LFS pointer; fetch the file with git lfs pull", "invalid_model")
        try:
            return contents.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise Error(f"{path}: it is not UTF-8 text", "invalid_model") from None

    def _read_settings(self, name: str) -> dict[str, Any]:
        source = self._read(name)
        try:
            settings = {} if source is None else json.loads(source)
        except ValueError as error:
            raise Error(f"{self._folder / name}: it is damaged: {error}", "invalid_model") from None
        if not isinstance(settings, dict):
            raise Error(f"{self._folder / name}: it does not hold a JSON object", "invalid_model")
        return settings

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise Error(f"the text is not valid Unicode at character {error.start}") from None
        encoding = self._tokenizer.encode(text, add_special_tokens=add_special_tokens, padding=None, truncation=None)
        return [int(token) for token in encoding.ids]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens))

    def stream(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """The text that the tokens add to those `after` which they come, in pieces of whole characters."""
        context = list(after[-CONTEXT_TOKENS:])
        pending: list[int] = []
        piece = ""
        for token in tokens:
            pending.append(token)
            known, whole = self.decode(context), self.decode(context + pending)
            piece = whole[len(known) :] if whole.startswith(known) else self.decode(pending)
            if piece and not piece.endswith(INCOMPLETE):
                yield piece
                context, pending, piece = pending, [], ""
        if piece:
            yield piece

    @cached_property
    def _settings(self) -> dict[str, Any]:
        files = ("special_tokens_map.json", "chat_template.json", "tokenizer_config.json")
        return {key: value for name in files for key, value in self._read_settings(name).items()}

    @cached_property
    def _special_tokens(self) -> dict[str, str]:
        named = {key: value for key, value in self._settings.items() if key.endswith("_token")}
        spelled = {key: value.get("content") if isinstance(value, dict) else value for key, value in named.items()}
        return {key: value for key, value in spelled.items() if isinstance(value, str)}

    @property
    def end_tokens(self) -> list[int]:
        """The token that ends a turn, which some folders name for their tokenizer alone."""
        token = self._tokenizer.token_to_id(self._special_tokens.get("eos_token", ""))
        return [] if token is None else [token]

    @cached_property
    def _template_sources(self) -> dict[str, str]:
        given = self._read("chat_template.jinja") or self._settings.get("chat_template") or []
        try:
            return {"default": given} if isinstance(given, str) else {each["name"]: each["template"] for each in given}
        except (KeyError, TypeError):
            raise Error(f"{self._folder}: its chat_template is neither text nor a list", "invalid_model") from None

    @property
    def has_template(self) -> bool:
        return "default" in self._template_sources

    def render(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> str:
        """The prompt that asks for the assistant's next turn."""
        if not self.has_template:
            raise Error(f"{self._folder}: it has no chat template, so its model can only continue text", "unsupported")
        sources = self._template_sources
        source = sources["tool_use" if variables.get("tools") and "tool_use" in sources else "default"]
        defaults = {"add_generation_prompt": True, "tools": None, "documents": None, **self._special_tokens}
        environment = _environment()
        try:
            return environment.from_string(source).render({**defaults, **variables, "messages": messages})
        except Error:
            raise
        except Exception as error:
            raise Error(f"{self._folder}: its chat template failed: {error}", "invalid_model") from error
