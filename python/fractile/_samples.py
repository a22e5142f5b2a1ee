"""Samples for tuning, as people hold and save them. The library fits their arrays to the model's inputs."""

import os
import pathlib
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from fractile import _core
from fractile._error import Error
from fractile._session import Path, Session, ValueInfo, to_data


def _files_in(path: Path, session: Session) -> list[pathlib.Path]:
    if os.path.isfile(path):
        return [pathlib.Path(path)]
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


def _arrays(sample: Any, session: Session) -> "dict[str, _core.Data]":
    """An array that cannot be read, such as a label in words, matters only if the model needs it."""
    infos = {info.name: info for info in session._feedable}
    named = sample if isinstance(sample, Mapping) else {"": sample}
    arrays = {}
    for key in named:
        info = infos.get(key, ValueInfo(str(key), 0, None, is_sequence=False, is_optional=False))
        try:
            arrays[info.name] = to_data(info, named[key])
        except (Error, ValueError):
            if key in infos or len(named) == 1:
                raise
    return arrays


def read_samples(samples: Iterable[Any] | Path, session: Session) -> "Iterator[tuple[str, dict[str, _core.Data]]]":
    """Gives each sample's name, for errors, and its arrays."""
    if isinstance(samples, str | os.PathLike):
        samples = _files_in(samples, session)
    each: Iterable[Any] = [samples] if isinstance(samples, Mapping) else samples
    for number, sample in enumerate(each):
        is_file = isinstance(sample, str | os.PathLike)
        name = os.fsencode(sample).decode(errors="backslashreplace") if is_file else f"sample {number}"
        try:
            arrays = _arrays(_load(sample) if is_file else sample, session)
        except Error as error:
            raise Error(f"{name}: {error}", error.kind) from None
        except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise Error(f"{name}: {error}", "io") from None
        yield name, arrays
