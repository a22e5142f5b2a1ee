"""Times single operators beside ONNX Runtime: `python -m bench.operators`."""
