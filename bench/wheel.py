"""Checks the wheel that `./dev wheel` made, installed outside the checkout in a venv and in a conda environment."""

import argparse
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from bench import cache
from bench.error import MAX_ERROR, worst_error
from bench.fetch import export_python, fetch
from bench.runtimes import open_onnxruntime

MAX_BYTES = 12_000_000
LIBRARIES = "cli11 fmt hwy nanobind nlohmann protozero re2 stdc++ utf8proc xxhash zip".split()  # noqa: SIM905
VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
MODEL = "minilm"

# Its arguments are the modules to import, in order, the folder that holds PyTorch, the model, its inputs and a result.
RUN_MODEL = """
import importlib, sys
modules, torch_folder, model, inputs, result = sys.argv[1:]
sys.path.append(torch_folder)
for name in modules.split():
    importlib.import_module(name)
import fractile, numpy
assert fractile.__file__.startswith(sys.prefix), fractile.__file__
if "torch" in modules:
    assert sys.modules["torch"].ones(8, 8).matmul(sys.modules["torch"].ones(8)).sum() == 64
runtimes = {line.split()[-1] for line in open("/proc/self/maps") if "libstdc++" in line}
assert "conda" not in sys.version or all(path.startswith(sys.prefix) for path in runtimes), runtimes
session = fractile.Session(model)
try:
    session.run({"absent": numpy.zeros(1)})
    sys.exit("a bad input was accepted")
except fractile.Error:
    numpy.savez(result, **session.run(dict(numpy.load(inputs))))
"""
# It has a C++ runtime of its own, and must catch what the library's throws.
CATCH_AN_ERROR = """
#include <fractile/fractile.hpp>
int main() {
  try {
    fractile::Session("absent.onnx");
  } catch (const fractile::Error& error) {
    return error.kind() != fractile::ErrorKind::kIo;
  }
  return 1;
}
"""
LOAD_BY_BOTH_NAMES = """
import ctypes, fractile.onnxruntime
for suffix in (".1", ""):
    assert ctypes.CDLL(fractile.onnxruntime.library_path() + suffix).OrtGetApiBase()
"""


def run(folder: Path, *words: object, text: str | None = None) -> None:
    settings = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "LD_LIBRARY_PATH")}
    subprocess.run(list(map(str, words)), cwd=folder, env=settings, input=text, text=True, check=True)


def report(passed: bool, finding: str) -> bool:
    print(f"{'ok  ' if passed else 'FAIL'}  {finding}", flush=True)
    return passed


def check_contents(wheel: Path) -> list[bool]:
    licences = [Path(name).name for name in zipfile.ZipFile(wheel).namelist() if "/licenses/libraries/" in name]
    missing = [library for library in LIBRARIES if not any(library in name for name in licences)]
    return [
        report(wheel.stat().st_size < MAX_BYTES, f"{wheel.name} has {wheel.stat().st_size / 1e6:.2f} MB"),
        report(not missing, f"licences missing: {', '.join(missing) or 'none'}"),
    ]


def install(wheel: Path, kind: str, folder: Path) -> Path:
    prefix = folder / kind
    if kind == "venv":
        run(folder, sys.executable, "-m", "venv", "--without-pip", prefix)
    else:
        packages = [f"python={VERSION}", "numpy", "--override-channels", "--channel", "conda-forge"]
        run(folder, "micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *packages)
    run(folder, sys.executable, "-m", "uv", "pip", "install", "--quiet", "--system-certs", "--python", prefix, wheel)
    return prefix


def check_environment(prefix: Path, expected: cache.Tensors) -> list[bool]:
    folder, python, packages = prefix.parent, prefix / "bin/python", f"lib/python{VERSION}/site-packages"
    files = [export_python().parents[1] / packages, cache.model_path(MODEL), cache.inputs_path(MODEL), "result.npz"]
    results = []
    for modules in ("fractile", "fractile torch sqlite3", "torch fractile"):
        run(folder, python, "-c", RUN_MODEL, modules, *files)
        with np.load(folder / "result.npz") as outputs:
            error = worst_error(dict(outputs), expected)
        results.append(report(error <= MAX_ERROR, f"{prefix.name}, importing {modules}: error {error:.1e}"))
    run(folder, prefix / "bin/fractile", "run", cache.model_path(MODEL), "-i", cache.inputs_path(MODEL))
    run(folder, python, "-c", LOAD_BY_BOTH_NAMES)
    package = prefix / packages / "fractile"
    link = [package / "native/libfractile.so.0", f"-Wl,-rpath,{package / 'native'}", "-o", "catch"]
    run(folder, "c++", "-std=c++20", f"-I{package / 'include'}", "-xc++", "-", "-xnone", *link, text=CATCH_AN_ERROR)
    run(folder, folder / "catch")
    return [*results, report(True, f"{prefix.name}: the command, libonnxruntime and a C++ program work")]


def main() -> int:
    argparse.ArgumentParser(prog="python -m bench.wheel", description=__doc__).parse_args()
    wheels = list((cache.REPOSITORY / "dist").glob(f"fractile-*-cp{VERSION.replace('.', '')}-manylinux_2_28_*.whl"))
    if not wheels:
        sys.exit(f"there is no wheel in dist/: run ./dev wheel {VERSION}")
    wheel = max(wheels, key=os.path.getmtime)
    fetch([MODEL])
    expected = open_onnxruntime()(cache.model_path(MODEL))(cache.load_inputs(MODEL))
    results = check_contents(wheel)
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("venv", "conda"):
            results += check_environment(install(wheel, kind, Path(folder)), expected)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
