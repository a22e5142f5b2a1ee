"""ONNX Runtime's exceptions, each of them a fractile.Error too."""

from fractile._error import Error


class Fail(Error): ...


class InvalidArgument(Error): ...


class InvalidGraph(Error): ...


class InvalidProtobuf(Error): ...


class NoSuchFile(Error): ...


class NotImplemented(Error): ...


class RuntimeException(Error): ...


# These are never raised, but programs name them in `except` clauses.
class EngineError(Error): ...


class EPFail(Error): ...


class ModelLoaded(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...


class InvalidModel(InvalidGraph, InvalidProtobuf):
    """Fractile parses and checks a model in one pass, so a handler of either catches both."""


# For what ONNX Runtime reports with Python's own exceptions.
class BadValue(Error, ValueError): ...


class BadType(Error, TypeError): ...


class BadUse(Error, RuntimeError): ...


_BY_KIND: dict[str, type[Error]] = {
    "invalid_argument": InvalidArgument,
    "invalid_model": InvalidModel,
    "io": NoSuchFile,
    "out_of_memory": RuntimeException,
    "unsupported": NotImplemented,
}


def translated(error: Error) -> Error:
    return _BY_KIND.get(error.kind, Fail)(str(error), error.kind)
