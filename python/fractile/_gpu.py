"""Runs whose arrays stay on the GPU."""

from collections.abc import Mapping
from typing import Any

from fractile import _core
from fractile._arrays import Array, from_tensor, numpy_dtype, to_tensor
from fractile._error import Error
from fractile._session import Session

_DLPACK_CUDA = 2
_DEVICE = (_DLPACK_CUDA, 0)
_LEGACY_DEFAULT_STREAM = 1


class GpuArray:
    """A finished output in the GPU's memory. `torch.from_dlpack` and its like take it without a copy."""

    def __init__(self, tensor: _core.GpuTensor) -> None:
        self._tensor = tensor
        self.shape = tuple(tensor.shape)
        self.dtype = numpy_dtype(tensor.dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DEVICE

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != _DEVICE):
            raise BufferError("a GpuArray is only lent where it lies; numpy() makes a copy on the host")
        return self._tensor.to_capsule()

    def numpy(self) -> Array:
        """A copy on the host."""
        return from_tensor(self._tensor.download())


def _to_argument(value: Any, role: str) -> _core.Tensor | _core.GpuTensor:
    kind, ordinal = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (None, 0)
    if kind != _DLPACK_CUDA:
        return to_tensor(value, role)
    if ordinal != 0:
        raise Error(f"{role} is on GPU {ordinal}, but Fractile uses GPU 0")
    try:
        return _core.GpuTensor.from_capsule(value.__dlpack__(stream=_LEGACY_DEFAULT_STREAM))
    except (Error, BufferError, RuntimeError) as error:
        raise Error(f"{role}: {error}") from None


def run_on_gpu(session: Session, inputs: Mapping[str, Any]) -> dict[str, GpuArray]:
    """Like `session.run` for target "cuda", but inputs may be DLPack arrays on the GPU, and the outputs stay there."""
    names = [info.name for info in session.inputs]
    for name in inputs.keys() - set(names):
        raise Error(f'there is no input "{name}"; a run on the GPU takes {", ".join(names) or "none"}')
    arguments = [None if inputs.get(name) is None else _to_argument(inputs[name], f'input "{name}"') for name in names]
    results = _core.run_on_gpu(session._session, arguments)
    return {info.name: GpuArray(result) for info, result in zip(session.outputs, results, strict=True)}
