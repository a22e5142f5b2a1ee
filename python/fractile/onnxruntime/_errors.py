"""ONNX Runtime's exceptions, each of them a fractile.Error too."""

from fractile._error import Error

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Fail(Error): ...


class InvalidArgument(Error): ...


class InvalidGraph(Error): ...


class InvalidProtobuf(Error): ...


class NoSuchFile(Error): ...


class NotImplemented(Error): ...


class RuntimeException(Error): ...


# Fractile never raises these, but programs name them in `except` clauses.
class DeviceReset(Error): ...


class EngineError(Error): ...


class EPFail(Error): ...


class ModelLoadCanceled(Error): ...


class ModelLoaded(Error): ...


class ModelRequiresCompilation(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...


# ONNX Runtime's class for these depends on the operator or on the stage that notices, so each has several bases.
class InvalidModel(InvalidGraph, InvalidProtobuf, Fail): ...


class UnsupportedModel(NotImplemented, InvalidGraph, Fail): ...


class NodeFailure(InvalidArgument, Fail, RuntimeException): ...


# For what ONNX Runtime reports with Python's own exceptions.
class BadValue(Error, ValueError): ...


class BadType(Error, TypeError): ...


class BadUse(Error, RuntimeError): ...


class BadBinding(NodeFailure, RuntimeError): ...


_BY_KIND: dict[str, type[Error]] = {
    "invalid_argument": InvalidArgument,
    "invalid_model": InvalidModel,
    "io": NoSuchFile,
    "out_of_memory": RuntimeException,
    "unsupported": UnsupportedModel,
}
_KINDS = {
    "InvalidArgument": "invalid_argument",
    "InvalidGraph": "invalid_model",
    "InvalidProtobuf": "invalid_model",
    "NoSuchFile": "io",
    "NotImplemented": "unsupported",
}


def translated(error: Error) -> Error:
    """The exception that ONNX Runtime raises for one of Fractile's."""
    message = str(error)
    is_in_node = error.kind in ("invalid_argument", "runtime") and 'node "' in message
    return (NodeFailure if is_in_node else _BY_KIND.get(error.kind, Fail))(message, error.kind)


def adopted(error: Exception) -> Exception:
    """The exception of this module for one that the real ONNX Runtime raised, whose classes programs cannot name."""
    name = type(error).__name__
    if name not in __all__:
        return error
    own: Error = globals()[name](str(error), _KINDS.get(name, "runtime"))
    return own
