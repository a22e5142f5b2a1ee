"""Quantises zoo models with ONNX Runtime's tools, as their users do: per channel, with unsigned activations."""

# mypy: disable-error-code="import-untyped"

import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from bench import cache, images, samples


@dataclass(frozen=True)
class Quantisation:
    source: str  # The float32 model.
    static: bool  # QDQ, calibrated on a few pictures. Otherwise the matrix products are quantised dynamically.
    reduce_range: bool  # Weights of 7 bits, with which ONNX Runtime's sums cannot saturate on AVX2.

    @property
    def name(self) -> str:
        return f"{self.source}-{'static' if self.static else 'dynamic'}{'7' if self.reduce_range else '8'}"

    def model_bytes(self) -> bytes:
        from onnxruntime import quantization

        logging.getLogger().setLevel(logging.ERROR)
        options = {"per_channel": True, "reduce_range": self.reduce_range, "weight_type": quantization.QuantType.QInt8}
        with tempfile.TemporaryDirectory() as folder:
            source, target = cache.model_path(self.source), Path(folder) / "quantised.onnx"
            if self.static:
                pictures = samples.crops(samples.TUNING_PICTURES[:1], images.IMAGENET_MEAN, images.IMAGENET_STD)
                inputs = iter([cache.load_inputs(self.source), *pictures])
                reader = SimpleNamespace(get_next=lambda: next(inputs, None))
                prepared = Path(folder) / "prepared.onnx"
                quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
                unsigned = quantization.QuantType.QUInt8
                quantization.quantize_static(prepared, target, reader, activation_type=unsigned, **options)
            else:
                quantization.quantize_dynamic(source, target, op_types_to_quantize=["MatMul"], **options)
            return target.read_bytes()


IS_STATIC = {"resnet50": True, "mobilenet_v2": True, "efficientnet_b0": True, "vit_base": False, "minilm": False}
QUANTISATIONS = [
    Quantisation(source, static, reduce_range) for source, static in IS_STATIC.items() for reduce_range in (False, True)
]
