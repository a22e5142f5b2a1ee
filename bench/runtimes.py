"""Fractile and its peers behind one interface. A library is imported only when its runtime is opened."""

# mypy: disable-error-code="import-untyped"

import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.cache import Tensors

Runner = Callable[[Tensors], Tensors]
Loader = Callable[[Path], Runner]

FRACTILE = "fractile"
ONNXRUNTIME = "onnxruntime"
OPENVINO = "openvino"


def open_fractile(**options: Any) -> Loader:
    """Options are those of `fractile.Session`; one that is None keeps its default."""
    import fractile

    given = {name: value for name, value in options.items() if value is not None}
    return lambda path: fractile.Session(path, **given).run


def fractile_isa() -> str:
    import fractile

    return str(fractile.isa())


def onnxruntime_options(threads: int = 0, optimise: bool = True) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def onnxruntime_session(path: Path | bytes, options: Any) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def onnxruntime_runner(session: Any) -> Runner:
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def open_onnxruntime(threads: int = 0, optimise: bool = True) -> Loader:
    options = onnxruntime_options(threads, optimise)
    return lambda path: onnxruntime_runner(onnxruntime_session(path, options))


def open_openvino(threads: int, precision: str = "f32") -> Loader:
    """A runner's outputs are not copied, and stay valid during its next run only."""
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # The converter sends telemetry on import.
    import openvino

    core = openvino.Core()
    core.get_versions("CPU")  # Loads the CPU plugin, which belongs to the library's baseline.
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # Otherwise it may use fewer threads than it is given.
        "INFERENCE_PRECISION_HINT": precision,
        "KV_CACHE_PRECISION": "f32",
    }

    def load(path: Path) -> Runner:
        model = core.compile_model(path, "CPU", settings)
        # Two requests take turns, so that one run's outputs can be the next one's inputs.
        requests = itertools.cycle([model.create_infer_request(), model.create_infer_request()])
        names = [output.get_names() for output in model.outputs]

        def run(inputs: Tensors) -> Tensors:
            outputs = next(requests).infer(inputs, share_inputs=True, share_outputs=True).to_tuple()
            return {name: output for aliases, output in zip(names, outputs, strict=True) for name in aliases}

        return run

    return load


OPENERS: dict[str, Callable[..., Loader]] = {
    FRACTILE: open_fractile,
    ONNXRUNTIME: open_onnxruntime,
    OPENVINO: open_openvino,
}
