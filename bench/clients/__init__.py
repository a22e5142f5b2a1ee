"""The clients of the drop-in libonnxruntime that bench/packages.py checks."""
