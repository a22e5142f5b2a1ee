import ctypes
import os
import re
import subprocess
from pathlib import Path

import fractile
import numpy as np
import pytest
from models import assert_close, run_onnxruntime

EXAMPLE = Path(__file__).parents[2] / "examples/embed"


def output_of(*words, **environment):
    return subprocess.run(words, env=os.environ | environment, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="module")
def prefix(build_folder, tmp_path_factory):
    """It is moved after the installation, so no path in it can be absolute."""
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", build_folder, "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "prefix")


@pytest.fixture(scope="module")
def expected(minilm):
    ids = np.array([[101, 7592, 2088, 102]])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return run_onnxruntime(minilm, feeds)["last_hidden_state"][0, 0, :8]


def test_a_cmake_project_runs_minilm_from_c_and_cpp(prefix, minilm, expected, tmp_path):
    output_of("cmake", "-S", EXAMPLE, "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path)
    for program in (tmp_path / "embed_c", tmp_path / "embed_cpp"):
        assert_close(np.array(output_of(program, minilm).split(), np.float32), expected, 1e-4)
        failed = subprocess.run([program, "absent.onnx"], capture_output=True, text=True, check=False)
        assert (failed.returncode, failed.stderr.startswith("absent.onnx: cannot open")) == (1, True)


def test_a_c99_program_builds_with_pkg_config(prefix, minilm, expected, tmp_path):
    (pc,) = prefix.rglob("fractile.pc")
    flags = output_of("pkg-config", "--cflags", "--libs", "fractile", PKG_CONFIG_PATH=str(pc.parent)).split()
    output_of("cc", "-std=c99", "-pedantic", "-Wall", "-Werror", EXAMPLE / "embed.c", *flags, "-o", tmp_path / "embed")
    printed = output_of(tmp_path / "embed", minilm, LD_LIBRARY_PATH=str(pc.parent.parent))
    assert_close(np.array(printed.split(), np.float32), expected, 1e-4)


def test_the_installed_command_runs(prefix):
    assert output_of(prefix / "bin/fractile", "--version") == f"fractile {fractile.__version__}\n"


def test_the_library_exports_only_what_the_public_headers_declare(prefix):
    declared = set(re.findall(r"\w+", "".join(header.read_text() for header in prefix.glob("include/fractile/*"))))
    (library,) = prefix.rglob("libfractile.so")
    symbols = output_of("nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols", library).splitlines()
    assert "fractile_session_run" in symbols
    for symbol in symbols:
        name = re.sub(r"^(typeinfo name|typeinfo|vtable) for |\[abi:\w+\]|\(.*", "", symbol)
        assert name.startswith("fractile"), symbol
        assert set(re.findall(r"\w+", name)) <= declared - {"State"} | {"operator"}, symbol


def test_libonnxruntime_is_where_only_those_who_ask_find_it(prefix):
    (library,) = prefix.rglob("libfractile.so")
    installed = sorted(prefix.rglob("libonnxruntime*"))
    assert installed == [library.parent / "fractile" / name for name in ("libonnxruntime.so", "libonnxruntime.so.1")]
    assert ctypes.CDLL(installed[1]).OrtGetApiBase
