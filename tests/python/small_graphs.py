"""Models of several named nodes that a test can still edit, and checks that run them again and again on each target."""

import fractile
import models
import onnx
import pytest
from models import TARGETS, assert_close
from onnx import helper


def node(op, inputs, outputs, **attributes):
    """Named after its first output, so that errors can be traced to it."""
    return models.node(op, inputs, outputs, name=f"make_{outputs.split()[0]}", **attributes)


def body(nodes, inputs, outputs, constants=None):
    """A sub-graph that declares no types, and may give one value twice."""
    graph = models.graph(nodes, dict.fromkeys(inputs.split()), {}, constants)
    graph.output.extend(map(helper.make_empty_tensor_value_info, outputs.split()))
    return graph


def model(nodes, feeds, outputs, constants=None, symbolic=False, **options):
    """Each feed, an array or a list of them, stands for its type."""

    def declare(name, feed):
        if isinstance(feed, list):
            return helper.make_tensor_sequence_value_info(name, helper.np_dtype_to_tensor_dtype(feed[0].dtype), None)
        return (feed.dtype, [None] * feed.ndim) if symbolic else feed

    inputs = {name: declare(name, feed) for name, feed in feeds.items()}
    return onnx.load_from_string(models.model(nodes, inputs, outputs, constants, **options))


def load(proto, **options):
    return fractile.Session(proto.SerializeToString(), **options)


def check_runs(proto, *runs):
    """Each run is its feeds and the outputs that they must give. The first comes again, to a used session."""
    for target in TARGETS:
        session = load(proto, target=target)
        for feeds, expected in [*runs, runs[0]]:
            assert_close(session.run(feeds), expected, what=f"{target}:")


def check(nodes, feeds, expected, constants=None, **options):
    """With fixed shapes, and with open ones."""
    for symbolic in (False, True):
        check_runs(model(nodes, feeds, " ".join(expected), constants, symbolic, **options), (feeds, expected))


def check_refused(proto, message, feeds=None):
    """When it is loaded, or at the latest when it is given `feeds`."""
    for target in TARGETS:
        with pytest.raises(fractile.Error, match=message):
            session = load(proto, target=target)
            if feeds is not None:
                session.run(feeds)
