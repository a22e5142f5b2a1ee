"""Has MindSpore export a small network and dump two runs of it: `python -m bench.mindspore.oracle.dump FOLDER`.

One runs the cell, and the other the file. MindSpore refuses a folder with a dot in its path.
"""

# mypy: disable-error-code="import-not-found, misc"

import json
import os
import sys
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import nn, ops

from bench.mindspore.oracle.cells import randomise


class Block(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(8, 8, 3), nn.Conv2d(8, 8, 3, has_bias=True)
        self.norm, self.relu = nn.BatchNorm2d(8), nn.ReLU()

    def construct(self, x: Any) -> Any:
        y = self.conv2(self.relu(self.norm(self.conv1(x))))
        y += x
        return self.relu(y)


class Net(nn.Cell):
    """It has nodes that share a scope, a type and a shape, and branches that can run in either order."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3)
        self.blocks = nn.SequentialCell([Block() for _ in range(3)])
        self.query, self.key, self.value = nn.Dense(8, 8), nn.Dense(8, 8), nn.Dense(8, 8)
        self.norm, self.head = nn.LayerNorm([8]), nn.Dense(8, 5)

    def construct(self, x: Any) -> Any:
        x = self.blocks(self.stem(x)).reshape(2, 8, -1).transpose(0, 2, 1)
        value, key, query = self.value(x), self.key(x), self.query(x)
        scores = ops.softmax(ops.matmul(query, key.transpose(0, 2, 1)) * 0.01, -1)
        x = ops.tanh(x) * ops.tanh(ops.matmul(scores, value))
        return self.head(self.norm(x).mean(1))


def main() -> None:
    folder = Path(sys.argv[1])
    written = folder / "dump"
    common = {"dump_mode": 0, "path": str(written), "net_name": "net", "iteration": "all", "saved_data": "tensor"}
    common |= {"input_output": 0, "kernels": [], "support_device": [0]}
    settings = {"common_dump_settings": common, "e2e_dump_settings": {"enable": True, "trans_flag": True}}
    (folder / "dump.json").write_text(json.dumps(settings))
    os.environ["MINDSPORE_DUMP_CONFIG"] = str(folder / "dump.json")
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_device("CPU")
    random = np.random.default_rng(0)
    net = Net().set_train(False)
    randomise(net, random)
    x = random.standard_normal((2, 3, 6, 6), np.float32)
    np.save(folder / "x.npy", x)
    for name, parameter in net.parameters_and_names():
        np.save(folder / f"{name}.npy", parameter.asnumpy())
    ms.export(net, ms.Tensor(x), file_name=str(folder / "model"), file_format="MINDIR")
    for name, cell in (("of_cell", net), ("of_file", nn.GraphCell(ms.load(str(folder / "model.mindir"))))):
        cell(ms.Tensor(x)).asnumpy()
        written.rename(folder / name)


if __name__ == "__main__":
    main()
