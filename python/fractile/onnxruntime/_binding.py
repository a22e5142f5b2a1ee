"""ONNX Runtime's IOBinding, over arrays in host memory."""

import copy
import math
from collections.abc import Sequence
from itertools import filterfalse
from typing import TYPE_CHECKING, Any

from fractile import _core
from fractile._arrays import Array, dtype_number, is_destination
from fractile._error import Error
from fractile.onnxruntime._environment import OrtDevice, require_cpu
from fractile.onnxruntime._errors import BadBinding, BadUse, BadValue
from fractile.onnxruntime._options import RunOptions
from fractile.onnxruntime._values import OrtValue, fill_buffer, tensor_at, unwrapped

if TYPE_CHECKING:
    from fractile.onnxruntime._session import InferenceSession

_WIDEST_ELEMENT_BYTES = 8


class _Bound:
    """What the two forms of a binding have in common."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        # Programs bind anew and run for each token, so a value becomes an array or an OrtValue only on request.
        self._outputs: dict[str, Any] = {}
        self._destinations: dict[str, _core.Tensor] = {}  # A run writes straight into these.
        self._buffers: dict[str, Array] = {}  # These get a copy, and a run allocates the other outputs.

    def _bind_input(self, name: str, value: Any) -> None:
        if name not in self._session._input_names:
            raise BadUse(f'there is no input "{name}"')
        self._inputs[name] = value

    def _bind_output(self, name: str, element_type: Any, shape: Sequence[int] | None, address: int | None) -> None:
        if address is None:
            self._destinations.pop(name, None)
            self._buffers.pop(name, None)
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise BadValue(f'output "{name}": buffer_ptr needs element_type and shape')
        elif address % _WIDEST_ELEMENT_BYTES or math.prod(shape) == 1:
            self.bind_ortvalue_output(name, OrtValue(tensor_at(address, shape, element_type)))
        else:
            self._outputs[name] = self._destinations[name] = tensor_at(address, shape, element_type)
            self._buffers.pop(name, None)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_input(name, ortvalue._value)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        array = ortvalue.numpy()
        # One element is copied, since the shapes [] and [1] stand for each other.
        if array.size != 1 and is_destination(array):
            self._destinations[name] = _core.Tensor(array, dtype_number(array.dtype))
            self._buffers.pop(name, None)
        else:
            self._buffers[name] = array
            self._destinations.pop(name, None)
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return [
            value if isinstance(value, OrtValue) else self._session._to_value(name, value)
            for name, value in self._outputs.items()
        ]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [copy.deepcopy(unwrapped(value)) for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._buffers.clear()
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """Host memory is always up to date."""

    def synchronize_outputs(self) -> None:
        """Host memory is always up to date."""

    def _run(self, options: RunOptions | None) -> None:
        if not self._outputs:
            raise BadUse("no output is bound")
        names = [*filterfalse(self._destinations.__contains__, self._outputs)]
        try:
            results = self._session._run(names, self._inputs, options, self._destinations)
        except Error as error:
            raise BadBinding(str(error), error.kind) from None
        for name, result in zip(names, results, strict=True):
            if name in self._buffers:
                fill_buffer(self._buffers[name], result, name)
            else:
                self._outputs[name] = result


class SessionIOBinding(_Bound):
    """The native class below IOBinding, which takes an OrtDevice in place of a device's name and number."""

    def bind_input(self, name: str, array_or_device: Any, *memory: Any) -> None:
        """Takes an array, or a device, an element type, a shape and an address."""
        if memory:
            element_type, shape, address = memory
            array_or_device = tensor_at(address, shape, element_type)
        self._bind_input(name, array_or_device)

    def bind_output(
        self,
        name: str,
        device: OrtDevice,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        address: int | None = None,
    ) -> None:
        self._bind_output(name, element_type, shape, address)


class IOBinding(_Bound):
    """The inputs and outputs of `run_with_iobinding`. Memory that is given by its address must outlive the runs."""

    def __init__(self, session: "InferenceSession") -> None:
        super().__init__(session)
        # Both views share what is bound.
        self._iobinding = SessionIOBinding(session)
        vars(self._iobinding).update(
            _inputs=self._inputs, _outputs=self._outputs, _destinations=self._destinations, _buffers=self._buffers
        )

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._bind_input(name, arr_on_cpu)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        require_cpu(device_type)
        self._bind_input(name, tensor_at(buffer_ptr, shape, element_type))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run allocates the output, so what earlier runs gave stays as it is."""
        require_cpu(device_type)
        self._bind_output(name, element_type, shape, buffer_ptr)

    def get_outputs_as_ortvaluevector(self) -> list[OrtValue]:
        return self.get_outputs()
