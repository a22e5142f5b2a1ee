"""The benchmark of text generation, beside onnxruntime-genai and llama.cpp."""
