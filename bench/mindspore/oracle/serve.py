"""Runs a MindIR file in MindSpore's graph mode: `python -m bench.mindspore.oracle.serve FOLDER THREADS`.

For each line of its input it makes one run, and prints the seconds that the run took.
"""

# mypy: disable-error-code="import-not-found"

import sys
import time
from pathlib import Path

import mindspore as ms
import numpy as np


def main() -> None:
    folder = Path(sys.argv[1])
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_device("CPU")
    ms.device_context.cpu.op_tuning.threads_num(int(sys.argv[2]))
    network = ms.nn.GraphCell(ms.load(str(folder / "model.mindir")))
    with np.load(folder / "runs.npz") as arrays:
        x, expected = ms.Tensor(arrays["0.input.0"]), arrays["0.output.0"]
    np.testing.assert_allclose(network(x).asnumpy(), expected, atol=1e-4 * np.abs(expected).max())
    for _ in sys.stdin:
        start = time.perf_counter()
        network(x).asnumpy()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
