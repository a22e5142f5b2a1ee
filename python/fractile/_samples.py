"""Samples for tuning, as people hold and save them. The library fits their arrays to the model's inputs."""

import os
import pathlib
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
from fractile import _core
from fractile._error import Error
from fractile._session import Path, Session, ValueInfo, to_data

Sample = tuple[dict[str, Any], str, bytes]  # Its arrays as the library takes them, its name, and its file.


def _files_in(path: Path, session: Session) -> list[pathlib.Path]:
    files = sorted(pathlib.Path(path).glob("[!.]*.[nN][pP][yYzZ]"))
    archives = [file for file in files if file.suffix.lower() == ".npz"]
    if not files:
        raise Error(f"{path}: it is not a folder that holds .npz or .npy files")
    return archives if archives and len(session.inputs) != 1 else files


def _load(path: Path) -> Any:
    with open(path, "rb") as file:
        if file.read(64).startswith(b"version https://git-lfs.github.com/spec/"):
            raise Error("it is a Git LFS pointer, not the file itself: fetch that with `git lfs pull`", "io")
    return np.load(path)


def _is_pair(inputs: Any, label: Any, session: Session) -> bool:
    """A data set's pair of inputs and label, which a DataLoader makes a list, is told from two rows by their shapes."""
    if isinstance(inputs, Mapping) or (isinstance(inputs, list) and np.isscalar(label)):
        return True
    shape = getattr(inputs, "shape", ())
    ranks = [len(info.shape) for info in session.inputs if info.shape is not None and not info.is_sequence]
    return len(shape) > 0 and (shape != getattr(label, "shape", ()) or ranks == [len(shape)])


def _named(sample: Any, session: Session) -> Mapping[str, Any]:
    if isinstance(sample, tuple | list) and len(sample) == 2 and _is_pair(sample[0], sample[1], session):
        return {**_named(sample[0], session), "label": sample[1]}
    return sample if isinstance(sample, Mapping) else {"": sample}


def _unboxed(array: Any) -> Any:
    """An array of objects would be taken for strings, but a column of pandas may hold its numbers so."""
    is_of_objects = getattr(array, "dtype", None) == np.dtype(object)
    return array.tolist() if is_of_objects else array


def _arrays(sample: Any, session: Session) -> "dict[str, _core.Data]":
    """An array that cannot be read, such as a label in words, matters only if the model needs it."""
    infos = {info.name: info for info in session._feedable}
    named = _named(sample, session)
    arrays = {}
    for key in named:
        info = infos.get(key, ValueInfo(str(key), 0, None, is_sequence=False, is_optional=False))
        try:
            arrays[info.name] = to_data(info, named[key] if key in infos else _unboxed(named[key]))
        except (Error, ValueError):
            if key in infos or len(named) == 1:
                raise
    return arrays


def _name_of(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Error(str(error) if str(error).startswith(name) else f"{name}: {error}", error.kind) from None
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"{name}: {error}", "io") from None


def _split(source: _core.SampleSource, session: Session, file: Path = "") -> Iterator[Sample]:
    while sample := source.next():
        yield _arrays(sample[1], session), sample[0], os.fsencode(file)


def _split_file(file: Path, session: Session) -> Iterator[Sample]:
    """The library reads the arrays piece by piece, so the file may be larger than memory."""
    with _reading(_name_of(file)), ExitStack() as stack:

        def reader(opener: Callable[[], Any]) -> Any:
            return stack.enter_context(opener()).read

        openers: dict[str, Callable[[], Any]] = {"": partial(open, file, "rb")}
        if reader(openers[""])(2) == b"PK":
            archive = stack.enter_context(zipfile.ZipFile(file))
            openers = {name.removesuffix(".npy"): partial(archive.open, name) for name in archive.namelist()}
        arrays: dict[str, Callable[[], Any]] = {name: partial(reader, opener) for name, opener in openers.items()}
        yield from _split(_core.split_file(session._session, _name_of(file), arrays), session, file)


def _is_ragged(column: Any) -> bool:
    is_of_objects = isinstance(column, np.ndarray) and column.dtype == object and column.ndim == 1
    return (is_of_objects or isinstance(column, list)) and len({np.shape(row) for row in column}) > 1


def _rows_of(columns: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Samples of different shapes, as a tokenizer gives them when it does not pad."""
    counts = {len(column) if hasattr(column, "__len__") else 1 for column in columns.values()}
    if len(counts) > 1:
        raise Error(f"the arrays hold different numbers of samples: {', '.join(map(str, sorted(counts)))}")
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _is_stack_and_labels(samples: Any) -> bool:
    shapes: list[Any] = [getattr(each, "shape", ()) for each in samples] if isinstance(samples, tuple) else []
    return len(shapes) == 2 and len(shapes[0]) > len(shapes[1]) > 0 and shapes[0][0] == shapes[1][0]


def read_samples(samples: Iterable[Any] | Path, session: Session) -> Iterator[Sample]:
    if isinstance(samples, np.lib.npyio.NpzFile) and not samples.allow_pickle:
        file = samples.zip.filename if samples.zip else None
        samples = file if file and os.path.isfile(file) else samples
    if _is_stack_and_labels(samples):
        samples = _named(samples, session)
    tensors = [info.name for info in session.inputs if not info.is_sequence]
    if isinstance(samples, Mapping) and any(_is_ragged(samples.get(name)) for name in tensors):
        samples = _rows_of(samples)
    if isinstance(samples, str | os.PathLike) and os.path.isfile(samples):
        yield from _split_file(samples, session)
    elif isinstance(samples, Mapping):
        yield from _split(_core.split_arrays(session._session, _arrays(samples, session)), session)
    else:
        for number, sample in enumerate(
            _files_in(samples, session) if isinstance(samples, str | os.PathLike) else samples
        ):
            is_file = isinstance(sample, str | os.PathLike)
            name = _name_of(sample) if is_file else f"sample {number}"
            with _reading(name):
                arrays = _arrays(_load(sample) if is_file else sample, session)
            yield arrays, name, os.fsencode(sample) if is_file else b""
