"""The drop-in libonnxruntime as a file that programs load. tests/cpp/api/onnxruntime_test.cpp tests its functions."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import fractile.onnxruntime as ort
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

NAMES = re.findall(r'"(\w+)"', (Path(__file__).parents[2] / "src/api/onnxruntime/names.inc").read_text())
(REAL,) = Path(onnxruntime.__file__).with_name("capi").glob("libonnxruntime.so*")
CLIENT = """
#include <stdio.h>
struct Base { void* get_api; const char* (*version)(void); };
const struct Base* OrtGetApiBase(void);
int main(void) { return puts(OrtGetApiBase()->version()) < 0; }
"""
MODEL = """
<ir_version: 10, opset_import: ["": 21]>
scaled (float[n] x, float shift) => (float[n] y) <float[1] scale = {1}> { z = Mul(x, scale) y = Add(z, shift) }
"""


class Api:
    """Each argument is passed in a register, so all can be declared as addresses."""

    def __init__(self, path):
        get_base = ctypes.CDLL(str(path)).OrtGetApiBase
        get_base.restype = ctypes.POINTER(ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.c_uint32))
        self.table = get_base()[0](32)

    def raw(self, name, *arguments):
        signature = ctypes.CFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * len(arguments))
        return signature(self.table[NAMES.index(name)])(*arguments)

    def call(self, name, *arguments):
        status = self.raw(name, *arguments)
        assert not status, ctypes.string_at(self.raw("GetErrorMessage", status))

    def get(self, name, *arguments):
        result = ctypes.c_void_p()
        self.call(name, *arguments, ctypes.byref(result))
        return result

    def view(self, floats):
        memory, shape = self.get("CreateCpuMemoryInfo", 0, 0), (ctypes.c_int64 * floats.ndim)(*floats.shape)
        return self.get(
            "CreateTensorWithDataAsOrtValue", memory, floats.ctypes.data, floats.nbytes, shape, len(shape), 1
        )


@pytest.mark.parametrize("library", [REAL, ort.library_path()], ids=["onnxruntime", "fractile"])
def test_both_libraries_replace_an_initializer_and_take_a_list_of_one_as_a_scalar(library, tmp_path):
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")
    api = Api(library)
    x, scale, shift = (np.array(numbers, np.float32) for numbers in ([1, -2, 3], [4], [1]))
    options, env = api.get("CreateSessionOptions"), api.get("CreateEnv", 3, b"test")
    api.call("AddInitializer", options, b"scale", api.view(scale))
    session = api.get("CreateSession", env, bytes(tmp_path / "model.onnx"), options)
    names, inputs = (ctypes.c_char_p * 2)(b"x", b"shift"), (ctypes.c_void_p * 2)(api.view(x), api.view(shift))
    y = api.get("Run", session, None, names, inputs, 2, (ctypes.c_char_p * 1)(b"y"), 1)
    assert np.frombuffer(ctypes.string_at(api.get("GetTensorMutableData", y), 12), np.float32).tolist() == [5, -7, 13]
    api.raw("ReleaseSession", session)
    api.raw("ReleaseEnv", env)


@pytest.mark.parametrize("library", [REAL, ort.library_path()], ids=["onnxruntime", "fractile"])
def test_both_libraries_have_the_newest_functions_in_the_same_places(library):
    api = Api(library)
    options = api.get("CreateSessionOptions")
    assert api.get("GetMemPatternEnabled", options).value == 1
    api.call("DisableMemPattern", options)
    api.call("SetSessionExecutionMode", options, 1)
    assert not api.get("GetMemPatternEnabled", options).value
    assert api.get("GetSessionExecutionMode", options).value == 1
    assert not api.raw("GetExperimentalFunction", b"Absent")
    packages = ctypes.cast(api.raw("GetModelPackageApi"), ctypes.POINTER(ctypes.c_void_p))
    assert all(packages[:8])
    api.raw("ReleaseSessionOptions", options)


@pytest.mark.parametrize(
    "place", [Path.symlink_to, lambda path, source: shutil.copy(source, path)], ids=["link", "copy"]
)
def test_a_program_linked_to_onnx_runtime_loads_it_without_a_word(place, tmp_path):
    """Such a program asks for the symbol version of its own release."""
    subprocess.run(["cc", "-xc", "-", "-xnone", REAL, "-o", tmp_path / "client"], input=CLIENT, text=True, check=True)
    place(tmp_path / "libonnxruntime.so.1", ort.library_path())
    done = subprocess.run(tmp_path / "client", env={"LD_LIBRARY_PATH": tmp_path}, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{ort.__version__}\n", "")


def test_it_exports_only_what_onnx_runtime_does():
    def functions(library):
        table = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
        return set(re.findall(r" [^A] (\w+)", table))

    assert functions(ort.library_path()) == functions(REAL)
