"""Brings models and their inputs into the cache."""

import filecmp
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench import cache
from bench.catalog import MODELS

EXPORT_REQUIREMENTS = cache.REPOSITORY / "requirements" / "export.txt"
EXPORT_ENVIRONMENT = cache.ROOT / "export-env"


def is_cached(name: str) -> bool:
    files = (cache.model_path(name), cache.inputs_path(name))
    return all(file.exists() for file in files) and all(map(is_cached, MODELS[name].needs))


def environment_python(folder: Path, requirements: Path, *options: str) -> Path:
    """The interpreter of an environment of its own, which is set up again whenever its requirements change."""
    python = folder / "bin" / "python"
    installed = folder / requirements.name
    if not (installed.exists() and filecmp.cmp(installed, requirements, shallow=False)):
        print(f"installing requirements/{requirements.name} into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--system-certs", *options]
        subprocess.run([*install, "--python", python, "--requirements", requirements], check=True)
        shutil.copyfile(requirements, installed)
    return python


def export_python() -> Path:
    """That of PyTorch's environment."""
    return environment_python(EXPORT_ENVIRONMENT, EXPORT_REQUIREMENTS)


def export(names: Sequence[str]) -> None:
    """One process exports them all, as importing PyTorch is slow. It reports each model that fails."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [str(export_python()), "-m", "bench.export", *names]
    subprocess.run(command, cwd=cache.REPOSITORY, env=environment, stdout=sys.stderr, check=False)


def fetch_files(name: str) -> None:
    """Everything that needs no PyTorch."""
    model = MODELS[name]
    if not cache.inputs_path(name).exists():
        with cache.staged(cache.inputs_path(name)) as path:
            np.savez(path, allow_pickle=False, **model.inputs())
    if model.download and not cache.model_path(name).exists():
        with cache.staged(cache.model_path(name)) as path:
            path.write_bytes(model.download())


def fetch(names: Sequence[str]) -> None:
    """Fetches what is missing. A failure is reported and passed over: `is_cached` tells what came."""
    missing = [name for name in dict.fromkeys(names) if not is_cached(name)]
    if not missing:
        return
    fetch([need for name in missing for need in MODELS[name].needs])
    to_export = []
    for name in missing:
        try:
            fetch_files(name)
        except Exception as error:
            print(f"cannot fetch {name}: {error}", file=sys.stderr)
            continue
        if not cache.model_path(name).exists():
            to_export.append(name)
    if to_export:
        export(to_export)
