"""What the tests of fractile.onnxruntime share."""

import fractile
import numpy as np
import onnxruntime
import pytest
from models import model, node

CPU = "CPUExecutionProvider"
ROWS = (np.float32, ["rows", None])
X = np.array([[1, 2], [3, 4]], np.float32)
MODEL = model(
    [node("Add", "x bias", "y"), node("Neg", "x", "z")],
    {"x": ROWS, "bias": (np.float32, [1])},
    {"y": ROWS, "z": ROWS},
    {"bias": np.ones(1, np.float32)},
)


def expect(ort, kind, call, *arguments, **named):
    """`kind` is a Python exception, or the name of one of ONNX Runtime's."""
    kind = getattr(ort.capi.onnxruntime_pybind11_state, kind) if isinstance(kind, str) else kind
    with pytest.raises(kind) as caught:
        call(*arguments, **named)
    assert ort is onnxruntime or isinstance(caught.value, fractile.Error)
    return caught.value
