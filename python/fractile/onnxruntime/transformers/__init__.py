"""The part of ONNX Runtime's tools for transformers that programs need in order to run a model."""
