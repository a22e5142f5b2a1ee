"""One node with its inputs, as a row of a table of tests. It runs on each target, with fixed and symbolic shapes."""

import copy

import fractile
import ml_dtypes
import models
import numpy as np
import pytest


class Fixed(np.ndarray):
    """An input that the model holds as an initializer."""


def fixed(array):
    return array.view(Fixed)


def ints(*values):
    return np.array(values, np.int64)


def float_source(seed):
    generator = np.random.default_rng(seed)
    return lambda *shape: generator.standard_normal(shape, np.float32)


def quantised_sources(generator):
    def codes(dtype, *shape):
        limits = ml_dtypes.iinfo(dtype)
        return generator.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)

    def weights(dtype, *shape):
        """Of 7 bits: without VNNI, ONNX Runtime saturates a sum of two products at 16 bits."""
        return fixed((codes(dtype, *shape) // 2).astype(dtype))

    def scales(*shape):
        return fixed(generator.uniform(0.01, 0.03, shape).astype(np.float32))

    return codes, weights, scales


class Case:
    def __init__(self, op, inputs, outputs=1, opset=23, **attributes):
        """`inputs` has None for an absent one. `outputs` is their number, or a list of those that are wanted."""
        self.op = op
        self.inputs = inputs
        self.outputs = range(outputs) if isinstance(outputs, int) else outputs
        self.opset = opset
        self.attributes = attributes

    def __str__(self):
        return "-".join([self.op, str(self.opset), *(f"{name}={value}" for name, value in self.attributes.items())])

    def feeds(self):
        return {f"x{i}": x for i, x in enumerate(self.inputs) if x is not None and not isinstance(x, Fixed)}

    def model(self, symbolic=False, open_ranks=False, **versions):
        inputs = " ".join("-" if x is None else f"x{i}" for i, x in enumerate(self.inputs))
        outputs = " ".join(f"y{i}" if i in self.outputs else "-" for i in range(max(self.outputs) + 1))
        return models.model(
            [models.node(self.op, inputs, outputs, name="layer", **self.attributes)],
            {
                name: (x.dtype, None if open_ranks else [None] * x.ndim if symbolic else x.shape)
                for name, x in self.feeds().items()
            },
            outputs.replace("-", ""),
            {f"x{i}": x for i, x in enumerate(self.inputs) if isinstance(x, Fixed)},
            self.opset,
            **versions,
        )

    def with_inputs(self, change):
        changed = copy.copy(self)
        changed.inputs = [None if x is None else change(x) for x in self.inputs]
        return changed

    def cast(self, source, to):
        return self.with_inputs(lambda x: x.astype(to) if x.dtype == source else x)

    def expected(self):
        return list(models.run_onnxruntime(self.model(), self.feeds()).values())

    def runs(self):
        for symbolic in (False, True):
            model = self.model(symbolic)
            for target in models.TARGETS:
                yield lambda model=model, target=target: fractile.Session(model, target=target).run(self.feeds())

    def results(self):
        return [list(run().values()) for run in self.runs()]

    def explain(self):
        return str(fractile.Session(self.model()).explain())

    def kernels(self):
        return [
            f"{each['provider']}:{each['kernel']}" for each in fractile.Session(self.model()).explain("json")["nodes"]
        ]

    def check(self, expected=None, max_error=1e-5):
        expected = expected or self.expected()
        for outputs in self.results():
            models.assert_close(outputs, expected, max_error)
        outputs = fractile.Session(self.model(open_ranks=True)).run(self.feeds())
        models.assert_close(list(outputs.values()), expected, max_error, "with open ranks:")

    def check_in(self, dtype):
        """ONNX Runtime lacks many kernels for other floats, so it gets the same numbers in float32."""
        converted = self.cast(np.float32, dtype)
        expected = [
            y.astype(dtype) if y.dtype == np.float32 else y for y in converted.cast(dtype, np.float32).expected()
        ]
        converted.check(expected, max(1e-5, 2 * float(np.finfo(dtype).eps)))

    def check_empty_batch(self):
        empty = self.with_inputs(lambda x: x if isinstance(x, Fixed) or x.ndim == 0 else x[:0])
        empty.check([y[:0] for y in self.expected()])

    def check_refused(self, message):
        for run in self.runs():
            with pytest.raises(fractile.Error, match=message) as error:
                run()
            assert '"layer"' in str(error.value)
