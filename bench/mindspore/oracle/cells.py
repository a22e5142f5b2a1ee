"""Turns a case into a MindSpore cell with random parameters."""

# mypy: disable-error-code="import-not-found"

import ast
import importlib.util
import re
import sys
import textwrap
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np

from bench.mindspore.case import Case

MODULE = """
import mindspore as ms
from mindspore import Tensor, mint, nn, ops
from mindspore.mint.nn import functional as F
from mindspore.ops import auto_generate as generated
from mindspore.ops.operations import _sequence_ops as sequence_ops, nn_ops

class Net(nn.Cell):
    def __init__(self):
        super().__init__()
{members}

    def construct(self, {inputs}):
{body}
"""
CONSTRUCTOR = re.compile(r"((mint\.)?nn|\w*ops|generated)\.[A-Z]\w*")


class Hoister(ast.NodeTransformer):
    """Makes members of the layers, primitives and parameters, since a cell creates those before it is compiled."""

    def __init__(self, parameters: set[str]) -> None:
        self.parameters = parameters
        self.members: list[str] = []

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not CONSTRUCTOR.fullmatch(ast.unparse(node.func)):
            return self.generic_visit(node)
        member = f"self.layer{len(self.members)}"
        self.members.append(f"{member} = {ast.unparse(node)}")
        return ast.Name(member)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(f"self.{node.id}") if node.id in self.parameters else node


def cell_from(source: str, case: Case, file: Path) -> Any:
    """MindSpore compiles a cell from the file that defines it, so this writes one."""
    hoister = Hoister({name for name, operand in case.operands if operand.is_parameter})
    body = ast.unparse(hoister.visit(ast.parse(source if "return " in source else f"return {source}")))
    inputs = ", ".join(name for name, operand in case.operands if not operand.is_parameter)
    members, body = (textwrap.indent(text, " " * 8) for text in ("\n".join(hoister.members), body))
    file.write_text(MODULE.format(members=members, inputs=inputs, body=body))
    specification = importlib.util.spec_from_file_location(file.stem, file)
    assert specification and specification.loader
    sys.modules[file.stem] = module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    cell = module.Net()
    random = np.random.default_rng(case.seed)
    randomise(cell, random)
    for name, operand in case.operands:
        if operand.is_parameter:
            setattr(cell, name, ms.Parameter(operand.sample(0, random), name=name))
    return cell.set_train(False)


def randomise(cell: Any, random: np.random.Generator) -> None:
    """Default parameters hide mistakes: biases and means are 0, and scales and variances are 1."""
    for name, parameter in cell.parameters_and_names():
        if parameter.dtype not in (ms.float32, ms.float16) or (parameter.ndim > 1 and not parameter.requires_grad):
            continue  # It is a table of indices or a mask.
        spread = random.random(parameter.shape, np.float32) * 2 - 1
        if sum(extent > 1 for extent in parameter.shape) > 1:
            values = spread * np.sqrt(4 * parameter.shape[0] / parameter.size)
        elif re.search("gamma|var|weight|scale|temperature", name.rpartition(".")[2]):
            values = 1 + spread / 2
        else:
            values = spread / 5
        parameter.set_data(ms.Tensor(np.asarray(values), parameter.dtype))


def fit_statistics(cell: Any, inputs: list[Any]) -> None:
    """Scales each BatchNorm's statistics to what it is given, so that a deep network neither fades nor explodes."""

    def fit(layer: Any, arguments: tuple[Any, ...]) -> None:
        x = arguments[0].asnumpy()
        power = float(np.mean(np.square(x))) + 1e-6
        layer.moving_mean.set_data(layer.moving_mean * power**0.5)
        layer.moving_variance.set_data(layer.moving_variance * power)

    norms = {id(layer): layer for _, layer in cell.cells_and_names() if hasattr(layer, "moving_variance")}
    hooks = [layer.register_forward_pre_hook(fit) for layer in norms.values()]
    if hooks:
        cell(*inputs)
    for hook in hooks:
        hook.remove()
