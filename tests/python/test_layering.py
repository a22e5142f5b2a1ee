import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAYERS = "base kernels ir ops device frontends passes backends compile runtime tools api".split()  # noqa: SIM905


def included_folders(folder):
    for path in folder.rglob("*.*"):
        if path.suffix in (".cpp", ".hpp", ".c", ".h", ".cu", ".cuh"):
            for included in re.findall(r'^#\s*include "(\w+)/', path.read_text(), re.MULTILINE):
                yield path, included


def test_a_folder_includes_only_from_those_before_it():
    assert sorted(path.name for path in (ROOT / "src").iterdir() if path.name not in LAYERS) == []
    for position, layer in enumerate(LAYERS):
        allowed = {"fractile", *LAYERS[: position + 1]}
        if layer not in ("backends", "api"):
            allowed.discard("backends")
        for path, included in included_folders(ROOT / "src" / layer):
            assert included in allowed or included not in LAYERS, f"{path} includes from {included}"


def test_the_front_ends_use_only_the_public_headers():
    for folder in ("include", "cli", "python", "examples"):
        for path, included in included_folders(ROOT / folder):
            assert included == "fractile", f"{path} includes from {included}"
