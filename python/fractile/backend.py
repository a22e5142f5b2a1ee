"""The `onnx.backend` interface. It needs the `onnx` package.

Keyword arguments, such as `target="generic"` or `threads=2`, are those of `fractile.Session`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import fractile
import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_TARGETS = {"CPU": "cpu", "CUDA": "cuda"}


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: fractile.Session, input_names: Sequence[str], output_names: Sequence[str]) -> None:
        self.session = session
        self._input_names = input_names
        self._output_names = output_names
        self._outputs = base.namedtupledict("Outputs", output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict by name, a list in the model's order, or the only input. Outputs go by position or name."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, (list, tuple)) else [inputs]
            if len(values) != len(self._input_names):
                raise fractile.Error(f"the model takes {len(self._input_names)} inputs, but {len(values)} were given")
            inputs = dict(zip(self._input_names, values, strict=True))
        outputs = self.session.run(inputs, **kwargs)
        return self._outputs(*(outputs[name] for name in self._output_names))


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        target = _TARGETS.get(device.removesuffix(":0"))
        if target is None:
            raise fractile.Error(f'unknown device "{device}": expected {" or ".join(_TARGETS)}')
        # ONNX's test runner passes its tolerances along with the options.
        options: dict[str, Any] = {"target": target}
        options |= {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}
        graph = model.graph
        constants = {tensor.name for tensor in graph.initializer}
        return BackendRep(
            fractile.Session(model.SerializeToString(), **options),
            [value.name for value in graph.input if value.name not in constants],
            [value.name for value in graph.output],
        )

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except fractile.Error:
            return False
        return True

    @classmethod
    def supports_device(cls, device: str) -> bool:
        identity = helper.make_node("Identity", ["x"], ["y"])
        return cls.is_compatible(_model_of(identity, {"x": np.float32(0)}, None), device)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one node on tensors, in the opset `opset_version` or else the newest."""
        if not isinstance(inputs, Mapping):
            names = [name for name in node.input if name]
            if len(inputs) != len(names):
                raise fractile.Error(f"the node takes {len(names)} inputs, but {len(inputs)} were given")
            inputs = dict(zip(names, inputs, strict=True))
        model = _model_of(node, inputs, kwargs.pop("opset_version", None))
        return cls.prepare(model, device, **kwargs).run(inputs)


def _model_of(node: onnx.NodeProto, inputs: Mapping[str, Any], opset: int | None) -> onnx.ModelProto:
    arrays = {name: np.asarray(value) for name, value in inputs.items()}
    graph = helper.make_graph(
        [node],
        node.op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset or onnx.defs.onnx_opset_version())])


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
