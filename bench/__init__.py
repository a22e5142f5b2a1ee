"""Checks and benchmarks on real models: `python -m bench.zoo` and `python -m bench.speed`."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's pool would spin beside the runtime that is being timed.
