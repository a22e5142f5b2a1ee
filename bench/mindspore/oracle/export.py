"""Exports cases and runs them: `python -m bench.mindspore.oracle.export FOLDER`, with the pickled cases as its input.

Each case gets a folder of its name, with the file, `runs.npz` (inputs and results) and `primitives.txt`.
"""

# mypy: disable-error-code="import-not-found"

import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import mindspore as ms
import numpy as np
from mindspore import nn
from mindspore.train import mind_ir_pb2, serialization

from bench.mindspore.case import Case
from bench.mindspore.oracle import networks
from bench.mindspore.oracle.cells import cell_from, fit_statistics, randomise


def leaves(result: Any) -> list[Any]:
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in leaves(item)]
    return [np.array(result.asnumpy() if isinstance(result, ms.Tensor) else result)]


def tensors(arrays: list[Any]) -> list[Any]:
    return [ms.Tensor(array.copy()) for array in arrays]


def save(case: Case, cell: Any, inputs: list[Any], path: str) -> None:
    if case.form == "checkpoint":
        ms.save_checkpoint(cell, path)
    elif case.form == "training":
        loss = nn.WithLossCell(cell, nn.MSELoss())
        step = nn.TrainOneStepCell(loss, nn.Momentum(cell.trainable_params(), 0.01, 0.9)).set_train()
        ms.export(step, *inputs, cell(*inputs) + 1, file_name=path, file_format="MINDIR")
    else:
        key = {"enc_key": b"0123456789abcdef", "enc_mode": "AES-GCM"} if case.form == "encrypted" else {}
        with mock.patch.object(serialization, "TOTAL_SAVE", 0 if case.form == "split" else serialization.TOTAL_SAVE):
            ms.export(cell, *inputs, file_name=path, file_format="MINDIR", **key)


def primitives_in(path: Path) -> set[str]:
    """Those that a node calls."""
    model = mind_ir_pb2.ModelProto.FromString(path.read_bytes())
    types = {f"REF::{primitive.name}": primitive.op_type for primitive in model.primitives}
    nodes = [node for graph in (model.graph, *model.functions) for node in graph.node]
    return {types[node.op_type] for node in nodes if node.op_type in types}


def export(case: Case, folder: Path) -> None:
    random = np.random.default_rng([case.seed, 1])
    operands = [operand for _, operand in case.operands if not operand.is_parameter]
    runs = [[operand.sample(run, random) for operand in operands] for run in range(case.runs)]
    if case.is_network:
        cell = reference = eval(case.source, vars(networks)).set_train(False)
        randomise(cell, random)
        fit_statistics(cell, tensors(runs[0]))
    else:
        cell = cell_from(case.source, case, folder / f"source_{case.seed}.py")
        reference = cell_from(case.equivalent or case.source, case, folder / f"reference_{case.seed}.py")

    arrays: dict[str, Any] = {}
    for run, inputs in enumerate([] if case.refusal else runs):
        arrays |= {f"{run}.input.{index}": array for index, array in enumerate(inputs)}
        arrays |= {f"{run}.output.{index}": array for index, array in enumerate(leaves(reference(*tensors(inputs))))}
    if case.refusal:
        arrays = {f"0.input.{index}": array for index, array in enumerate(runs[0])}
    np.savez(folder / "runs.npz", **arrays)

    examples = tensors(runs[0])
    for index, operand in enumerate(operands):
        shape = [None if isinstance(extent, tuple) else extent for extent in operand.shape]
        if None in shape:
            examples[index] = ms.Tensor(shape=shape, dtype=examples[index].dtype)
    save(case, cell, examples, str(folder / "model"))
    found = primitives_in(folder / "model.mindir") if case.form == "whole" else set()
    (folder / "primitives.txt").write_text("\n".join(sorted(found)))


def main() -> None:
    ms.set_device("CPU")
    ms.device_context.cpu.op_tuning.threads_num(1)
    root = Path(sys.argv[1])
    for case in pickle.load(sys.stdin.buffer):
        with tempfile.TemporaryDirectory(dir=root, prefix=".") as temporary:
            folder = Path(temporary) / case.name
            folder.mkdir()
            try:
                export(case, folder)
                folder.replace(root / case.name)
            except Exception as error:  # MindSpore's errors share no other base.
                reason = " ".join(str(error).split())[:300]
                print(f"MindSpore fails on {case.name}, {case.source}: {reason}", file=sys.stderr)


if __name__ == "__main__":
    main()
