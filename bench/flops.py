"""How much arithmetic a row holds, and how much the machine can do."""

import json
import math
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from bench import cache
from bench.runtimes import onnxruntime_options, onnxruntime_runner, onnxruntime_session
from bench.workloads import Row

PEAK_PROGRAM = cache.REPOSITORY / "build" / "bin" / "fractile-peak"


def peak_gflops(threads: int) -> float:
    return float(subprocess.run([PEAK_PROGRAM, str(threads)], check=True, stdout=subprocess.PIPE).stdout)


def multiply_adds(node: dict[str, Any]) -> int:
    """Of one node in ONNX Runtime's profile, by the operator's definition. Only products and convolutions count."""
    inputs, outputs = (
        [shape for typed in node[side] for shape in typed.values()]
        for side in ("input_type_shape", "output_type_shape")
    )
    match node["op_name"]:
        case "MatMul" | "MatMulInteger":
            count = math.prod(outputs[0]) * inputs[0][-1]
        case "Gemm":
            count = math.prod(inputs[0]) * outputs[0][1]
        case "Conv":
            count = math.prod(outputs[0]) * math.prod(inputs[1][1:])
        case "ConvTranspose":
            count = math.prod(inputs[0]) * math.prod(inputs[1][1:])
        case _:
            count = 0
    return int(count)


def count_flop(row: Row) -> int:
    """Takes the true shapes from a profile of the unoptimised model, since some depend on the data."""
    options = onnxruntime_options(optimise=False)
    options.add_session_config_entry("session.disable_prepacking", "1")  # A packed weight's shape is not recorded.
    options.enable_profiling = True
    with tempfile.TemporaryDirectory() as folder:
        options.profile_file_prefix = str(Path(folder) / "profile")
        session = onnxruntime_session(cache.model_path(row.model), options)
        row.prepare()(onnxruntime_runner(session))
        events = json.loads(Path(session.end_profiling()).read_bytes())
    return 2 * sum(multiply_adds(event["args"]) for event in events if event["name"].endswith("_kernel_time"))


def gflop(row: Row) -> float:
    """Counted once, and again when the model or its inputs change."""
    record = cache.ROOT / "flop" / row.name
    changed = max(path.stat().st_mtime for path in (cache.model_path(row.model), cache.inputs_path(row.model)))
    if not record.exists() or record.stat().st_mtime < changed:
        with cache.staged(record) as path:
            path.write_text(str(count_flop(row)))
    return int(record.read_text()) / 1e9
