"""The token ids that a language model is tuned on, from what people have."""

import io
import os
import pathlib
import random
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TextIO

import numpy as np
from fractile._error import Error
from fractile._generator import Generator

TEXT_SUFFIXES = (".txt", ".text", ".md")
ARRAY_SUFFIXES = (".npy", ".npz")
# Tuning reads fewer passages than these pieces give, so no more of a long text is kept or tokenised.
PIECE_CHARACTERS = 3072
MOST_PIECES = 1024

Piece = str | list[int]


def _suffix(path: str | os.PathLike[str]) -> str:
    return os.path.splitext(path)[1].lower()


def _is_text_file(path: str | os.PathLike[str]) -> bool:
    """By its name, or else by its first bytes."""
    if _suffix(path) in TEXT_SUFFIXES + ARRAY_SUFFIXES or not os.path.isfile(path):
        return _suffix(path) in TEXT_SUFFIXES
    try:
        with open(path, "rb") as stream:
            start = stream.read(PIECE_CHARACTERS)
    except OSError:
        return False
    return start != b"" and b"\0" not in start


def is_text(samples: Any) -> bool:
    """Whether they are a text file, or a folder of those that has no arrays."""
    if not isinstance(samples, str | os.PathLike):
        return False
    if not os.path.isdir(samples):
        return _is_text_file(samples)
    suffixes = {*map(_suffix, os.listdir(samples))}
    return not suffixes.isdisjoint(TEXT_SUFFIXES) and suffixes.isdisjoint(ARRAY_SUFFIXES)


def _cut(stream: TextIO) -> Iterator[str]:
    """A piece ends with its line where it can, and a short last one joins the one before."""
    held = ""
    while piece := stream.read(PIECE_CHARACTERS) + stream.readline(PIECE_CHARACTERS // 8):
        if "\0" in piece:
            raise UnicodeError
        if held and len(piece) >= PIECE_CHARACTERS // 2:
            yield held
            held = ""
        held += piece
    yield held


def _is_one_row(samples: Any) -> bool:
    return isinstance(samples, Sequence | np.ndarray) and len(samples) > 0 and isinstance(samples[0], int | np.integer)


def _rows_of_ids(given: Any, name: str) -> Iterator[list[int]]:
    mask = given.get("attention_mask") if isinstance(given, Mapping) else None
    try:
        ids = np.asarray(given["input_ids"] if isinstance(given, Mapping) else given)
        if ids.size and (ids.dtype.kind not in "iu" or ids.ndim not in (1, 2)):
            raise ValueError
        kept = np.broadcast_to(True if mask is None else np.asarray(mask, bool), ids.shape)
    except (KeyError, ValueError):
        raise Error(f'{name}: it must be text, token ids, or a dict of "input_ids"') from None
    for row, is_kept in zip(np.atleast_2d(ids), np.atleast_2d(kept), strict=True):
        yield row[is_kept].astype(np.int64).tolist()


class TextSamples:
    """Reads the samples once, and keeps a fair draw of them."""

    def __init__(self, samples: Any) -> None:
        self.files: list[pathlib.Path] = []
        self._pieces: list[Piece] = []
        draw = random.Random(0)
        pieces = (each for each in self._read(samples) if (each.strip() if isinstance(each, str) else each))
        for count, piece in enumerate(pieces, 1):
            if count <= MOST_PIECES:
                self._pieces.append(piece)
            elif (place := draw.randrange(count)) < MOST_PIECES:
                self._pieces[place] = piece
        if not self._pieces:
            named = f"{os.fsdecode(samples)}: " if isinstance(samples, str | os.PathLike) else ""
            raise Error(f"{named}there is no text to tune on")

    def tokens(self, generator: Generator) -> list[list[int]]:
        return [generator.encode(piece) if isinstance(piece, str) else piece for piece in self._pieces]

    def _read(self, samples: Any) -> Iterator[Piece]:
        if isinstance(samples, str | os.PathLike):
            yield from self._read_path(pathlib.Path(samples))
        elif isinstance(samples, Mapping) or not isinstance(samples, Iterable) or _is_one_row(samples):
            yield from _rows_of_ids(samples, "the samples")
        else:
            for number, sample in enumerate(samples):
                is_named = isinstance(sample, str) and _suffix(sample) in TEXT_SUFFIXES + ARRAY_SUFFIXES
                if isinstance(sample, os.PathLike) or (is_named and os.path.isfile(sample)):
                    yield from self._read_path(pathlib.Path(sample))
                elif isinstance(sample, str):
                    yield from _cut(io.StringIO(sample.replace("\0", "")))
                else:
                    yield from _rows_of_ids(sample, f"sample {number}")

    def _read_path(self, path: pathlib.Path) -> Iterator[Piece]:
        try:
            if path.is_dir():
                for inner in sorted(path.iterdir()):
                    is_folder = inner.is_dir() and not inner.is_symlink()
                    is_sample = inner.is_file() and (_suffix(inner) in ARRAY_SUFFIXES or _is_text_file(inner))
                    if not inner.name.startswith(".") and (is_folder or is_sample):
                        yield from self._read_path(inner)
                return
            self.files.append(path)
            if _suffix(path) in ARRAY_SUFFIXES:
                with path.open("rb") as file:
                    yield from _rows_of_ids(np.load(file), str(path))
                return
            with path.open(encoding="utf-8-sig") as stream:
                yield from _cut(stream)
        except OSError as error:
            raise Error(f"{path}: cannot open: {error.strerror}", "io") from None
        except UnicodeError:
            raise Error(f"{path}: it is not UTF-8 text; save it as that") from None
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise Error(f"{path}: cannot read: {error}") from None
