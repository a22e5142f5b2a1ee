"""Runs seeded random graphs on target cpu, on target generic without fusion, and on ONNX Runtime.

From tests/python:  python -m differential COUNT [FIRST_SEED] [--save DIR]
"""
