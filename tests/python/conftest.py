import ctypes
import importlib
import os
import shutil
import subprocess
from pathlib import Path

import fractile
import pytest
from huggingface_hub import hf_hub_download

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["FRACTILE_VERIFY"] = "1"
pytest.register_assert_rewrite("models")


@pytest.fixture
def command():
    """Runs `fractile`, checks its exit status, and gives the finished process."""

    def run(*arguments, status=0, environment=None):
        words = ["fractile", *map(str, arguments)]
        done = subprocess.run(words, capture_output=True, text=True, env=os.environ | (environment or {}), timeout=600)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture(params=["onnxruntime", "fractile.onnxruntime"])
def ort(request):
    """A test that takes this runs on ONNX Runtime too, which shows that it expects the right thing."""
    return importlib.import_module(request.param)


@pytest.fixture
def small_pages():
    """Turns huge pages off here and in child processes, for a test that measures resident memory.

    NumPy asks for them on the heap, and the advice outlives its arrays, so a later byte there can cost 2 MB.
    """
    pr_set_thp_disable, prctl = 41, ctypes.CDLL(None).prctl
    assert prctl(pr_set_thp_disable, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    yield
    prctl(pr_set_thp_disable, *map(ctypes.c_ulong, (0, 0, 0, 0)))


@pytest.fixture(scope="session")
def minilm():
    """The path of Xenova's all-MiniLM-L6-v2, which is downloaded once."""
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


@pytest.fixture(scope="session")
def build_folder():
    return Path(shutil.which("fractile")).resolve().parent.parent


@pytest.fixture(scope="session")
def isas():
    """The values of FRACTILE_ISA that this machine runs."""
    ladder = ["neon"] if fractile.isa() == "neon" else ["avx512", "avx2", "baseline"]
    return ladder[ladder.index(fractile.isa()) :]
