"""A Loop that can be made to run for ever."""

import numpy as np
from models import graph, model, node


def counting_loop():
    """Adds one to x, `trips` times."""
    scalar, flag, count = (np.float32, []), (np.bool_, []), (np.int64, [])
    nodes = [node("Identity", "going", "still"), node("Add", "before one", "after")]
    inputs = {"trip": count, "going": flag, "before": scalar}
    body = graph(nodes, inputs, {"still": flag, "after": scalar}, {"one": np.float32(1)})
    return model([node("Loop", "trips - x", "y", body=body)], {"trips": count, "x": scalar}, {"y": scalar})


def loop_feeds(trips=2**63 - 1):
    return {"trips": np.array(trips), "x": np.array(0, np.float32)}
