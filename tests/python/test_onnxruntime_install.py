"""fractile.onnxruntime.install(), which changes the whole process, so each test has one of its own."""

import subprocess
import sys
import textwrap

import fractile
import numpy as np
import onnxruntime
from models import assert_close, model, node, normal
from ort_cases import MODEL

# After NumPy is loaded, this leaves the process no other installed package.
WITHOUT_ONNXRUNTIME = """
import sys, numpy, fractile.onnxruntime
sys.path[:] = [folder for folder in sys.path if not folder.endswith("-packages")]
"""


def run_python(program, folder=None):
    return subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True, text=True, timeout=120)


def passes(program, folder=None, start=""):
    done = run_python(start + textwrap.dedent(program), folder)
    assert done.returncode == 0, done.stderr


def test_install_redirects_imports():
    done = run_python("""
import importlib.util, fractile.onnxruntime
fractile.onnxruntime.install()
fractile.onnxruntime.install()
assert importlib.util.find_spec("onnxruntime") and importlib.util.find_spec("onnxruntime.capi")
import onnxruntime.capi.onnxruntime_pybind11_state as state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.capi import _pybind_state
from onnxruntime.transformers.io_binding_helper import TypeHelper
import onnxruntime
assert _pybind_state.OrtValue is onnxruntime.OrtValue and TypeHelper.ort_type_to_onnx_type("tensor(float)") == 1
assert importlib.util.find_spec("onnxruntime.training") is None
assert onnxruntime is fractile.onnxruntime and InferenceSession is onnxruntime.InferenceSession
assert issubclass(InvalidArgument, fractile.Error) and issubclass(state.Fail, fractile.Error)
assert "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()
""")
    assert done.returncode == 0, done.stderr


def test_install_refuses_to_come_too_late():
    done = run_python("import onnxruntime, fractile.onnxruntime; fractile.onnxruntime.install()")
    assert "fractile.Error: ONNX Runtime is already imported" in done.stderr


def test_the_distribution_is_found_though_it_is_not_installed():
    program = """
        import importlib.metadata as metadata
        assert not list(metadata.distributions(name="onnxruntime"))
        for _ in range(2):
            fractile.onnxruntime.install()
        assert metadata.version("ONNXRuntime") == fractile.onnxruntime.__version__
        assert metadata.packages_distributions()["onnxruntime"] == ["onnxruntime"]
        assert not list(metadata.distributions(name="onnxruntime-gpu"))
        metadata.entry_points()
    """
    passes(program, start=WITHOUT_ONNXRUNTIME)


def test_the_precision_applies_until_the_next_install(tmp_path):
    x, weights = normal(8, 256), normal(256, 256)
    serialised = model([node("MatMul", "x w", "y")], {"x": x}, "y", {"w": weights})
    (tmp_path / "model.onnx").write_bytes(serialised)
    np.save(tmp_path / "x.npy", x)
    program = """
        import numpy as np, fractile.onnxruntime
        for precision in ("int8", None):
            fractile.onnxruntime.install(precision=precision)
            import onnxruntime
            np.save(str(precision), *onnxruntime.InferenceSession("model.onnx").run(None, {"x": np.load("x.npy")}))
    """
    passes(program, tmp_path)
    narrow, exact = np.load(tmp_path / "int8.npy"), np.load(tmp_path / "None.npy")
    assert_close(exact, x @ weights)
    assert_close(narrow, fractile.Session(serialised, precision="int8").run({"x": x})["y"])
    assert np.abs(narrow - exact).max() > 1e-2


def test_a_seed_makes_later_sessions_repeat(tmp_path):
    (tmp_path / "model.onnx").write_bytes(model([node("RandomNormal", "", "y", shape=[8])], {}, "y"))
    program = """
        import fractile.onnxruntime as ort
        def draw(seed):
            ort.set_seed(seed)
            return ort.InferenceSession("model.onnx").run(None, {})[0].tolist()
        assert draw(-1) == draw(-1) != draw(2)
    """
    passes(program, tmp_path)


def test_fallback_hands_over_only_what_is_refused_and_says_so(tmp_path):
    # Fractile does not read ONNX Runtime's own format.
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    onnxruntime.InferenceSession(MODEL, options)
    (tmp_path / "plain.onnx").write_bytes(MODEL)
    (tmp_path / "broken.onnx").write_bytes(MODEL[:-9])
    program = """
        import warnings, numpy as np, fractile.onnxruntime
        from pytest import raises, warns
        warnings.simplefilter("error")
        fractile.onnxruntime.install()
        import onnxruntime as ort
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, InvalidProtobuf, NoSuchFile
        raises(fractile.Error, ort.InferenceSession, "model.ort")

        fractile.onnxruntime.install(fallback=True)
        ort.InferenceSession("plain.onnx")
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        with warns(UserWarning, match="ONNX Runtime runs this model, because Fractile refused it: model.ort"):
            session = ort.InferenceSession("model.ort", options)
        assert isinstance(session, ort.InferenceSession) and session._model_path == "model.ort"
        assert session.get_inputs() == ort.InferenceSession("plain.onnx").get_inputs()
        assert session.get_modelmeta().custom_metadata_map == {}

        x, z = np.float32([[1, 2]]), np.float32([[0, 0]])
        assert session.run(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(x)})[0].tolist() == [[2, 3]]
        binding = session.io_binding()
        binding.bind_cpu_input("x", x)
        binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
        session.run_with_iobinding(binding)
        assert z.tolist() == [[-1, -2]]
        raises(InvalidArgument, session.run, None, {"x": x[0]})
        raises(InvalidProtobuf, ort.InferenceSession, "broken.onnx")
        raises(NoSuchFile, ort.InferenceSession, "absent.onnx")

        from onnxruntime.quantization import quantize_dynamic
        import onnxruntime
        assert onnxruntime is fractile.onnxruntime
    """
    passes(program, tmp_path)


def test_fallback_needs_onnxruntime():
    done = run_python(WITHOUT_ONNXRUNTIME + "fractile.onnxruntime.install(fallback=True)")
    assert "fractile.Error: fallback=True needs ONNX Runtime" in done.stderr
