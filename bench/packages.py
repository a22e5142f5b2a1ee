"""Checks that packages built on ONNX Runtime, unchanged, give the same results on fractile.onnxruntime."""

import argparse
import filecmp
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable
from pathlib import Path

import fractile
import numpy as np

from bench import cache, images, speech, text
from bench.error import MAX_ERROR, worst_error
from bench.runtimes import FRACTILE, ONNXRUNTIME
from bench.zoo import ANSWER_WIDTH, Verdict

REQUIREMENTS = cache.REPOSITORY / "requirements" / "packages.txt"
ENVIRONMENT = cache.ROOT / "packages-env"
PYTHON = ENVIRONMENT / "bin" / "python"
# The environment holds neither runtime. A run has one of these folders on its path.
RUNTIMES = {FRACTILE: Path(fractile.__file__).parent.parent, ONNXRUNTIME: ENVIRONMENT / "reference"}


def set_up() -> None:
    installed = ENVIRONMENT / REQUIREMENTS.name
    if installed.exists() and filecmp.cmp(installed, REQUIREMENTS, shallow=False):
        return
    print(f"installing the packages into {ENVIRONMENT}", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", ENVIRONMENT], check=True)
    for words in (
        ["install", "--requirements", REQUIREMENTS.name],
        ["uninstall", ONNXRUNTIME],
        ["install", "--target", str(RUNTIMES[ONNXRUNTIME]), "--no-deps", "-c", REQUIREMENTS.name, ONNXRUNTIME],
    ):
        command = [sys.executable, "-m", "uv", "pip", *words, "--quiet", "--system-certs", "--python", str(PYTHON)]
        subprocess.run(command, cwd=REQUIREMENTS.parent, check=True)
    shutil.copyfile(REQUIREMENTS, installed)


def rapidocr_files(folder: Path) -> list[Path]:
    images.picture("page.png").save(folder / "page.png")
    return [folder / "page.png"]


def magika_files(folder: Path) -> list[Path]:
    sources = ("bench/zoo.py", "cli/main.cpp", "docs/zoo.md", "CMakePresets.json", "dev")
    return [*rapidocr_files(folder), *(cache.REPOSITORY / name for name in sources)]


def piper_files(folder: Path) -> list[Path]:
    return [cache.hub_file(speech.PIPER, speech.PIPER_VOICE + suffix) for suffix in ("", ".json")]


def fastembed_files(folder: Path) -> list[Path]:
    """A folder laid out as fastembed's own copy of MiniLM is, and the sentences."""
    for name in (
        "onnx/model.onnx",
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
    ):
        shutil.copyfile(cache.hub_file(text.MINILM, name), folder / Path(name).name)
    (folder / "sentences.txt").write_text("\n".join(text.SENTENCES))
    return [folder, folder / "sentences.txt"]


PACKAGES: dict[str, Callable[[Path], list[Path]]] = {
    "rapidocr": rapidocr_files,
    "magika": magika_files,
    "piper": piper_files,
    "fastembed": fastembed_files,
}


def use(package: str, runtime: str, folder: Path, files: list[Path]) -> tuple[str, cache.Tensors]:
    result = folder / f"{runtime}.npz"
    command = [PYTHON, Path(__file__).with_name("package_tasks.py"), runtime, package, result, *files]
    settings = {"PYTHONPATH": str(RUNTIMES[runtime]), "HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1"}
    subprocess.run(list(map(str, command)), env=os.environ | settings, capture_output=True, text=True, check=True)
    with np.load(result) as archive:
        numbers = dict(archive)
    return str(numbers.pop("answer")), numbers


def check(package: str, folder: Path) -> Verdict:
    files = PACKAGES[package](folder)
    try:
        (answer, numbers), (wanted, reference) = (use(package, runtime, folder, files) for runtime in RUNTIMES)
    except subprocess.CalledProcessError as error:
        return Verdict(False, f"exit status {error.returncode}\n{error.stderr}")
    if answer != wanted:
        return Verdict(False, f"answered {answer}, but on ONNX Runtime {wanted}")
    worst = worst_error(numbers, reference)
    return Verdict(worst <= MAX_ERROR, f"error {worst:.1e}; {textwrap.shorten(answer, ANSWER_WIDTH)}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.packages", description=__doc__)
    parser.add_argument("packages", nargs="*", metavar="PACKAGE", default=list(PACKAGES), help="default: %(default)s")
    packages = parser.parse_args().packages
    if unknown := [name for name in packages if name not in PACKAGES]:
        parser.error(f"unknown package {', '.join(unknown)}; expected one of {', '.join(PACKAGES)}")
    set_up()
    failures = 0
    for package in packages:
        with tempfile.TemporaryDirectory() as folder:
            verdict = check(package, Path(folder))
        failures += not verdict.passed
        print(f"{'ok  ' if verdict.passed else 'FAIL'}  {package:9}  {verdict.detail}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
