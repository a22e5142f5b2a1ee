"""The networks that the cases of bench/mindspore/networks.py name."""

# mypy: disable-error-code="import-not-found, misc"

import importlib.util
import sys
from typing import Any
from unittest import mock

import mindspore as ms
from mindspore import nn, ops


class LeNet(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 6, 5, pad_mode="valid", has_bias=True)
        self.conv2 = nn.Conv2d(6, 16, 5, pad_mode="valid", has_bias=True)
        self.fc1, self.fc2, self.fc3 = nn.Dense(400, 120), nn.Dense(120, 84), nn.Dense(84, 10)
        self.relu, self.pool, self.flatten = nn.ReLU(), nn.MaxPool2d(2, 2), nn.Flatten()

    def construct(self, x: Any) -> Any:
        x = self.pool(self.relu(self.conv1(x)))
        x = self.pool(self.relu(self.conv2(x)))
        x = self.relu(self.fc1(self.flatten(x)))
        return self.fc3(self.relu(self.fc2(x)))


class TextEncoder(nn.Cell):
    """MindSpore's own transformer layers, behind embeddings of tokens and positions."""

    def __init__(self, width: int = 64, tokens: int = 1000, positions: int = 64) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(tokens, width), nn.Embedding(positions, width)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm([width]))

    def construct(self, ids: Any, is_padding: Any) -> Any:
        x = self.tokens(ids) + self.positions(ops.arange(ids.shape[1], dtype=ms.int32))
        return self.encoder(x, src_key_padding_mask=is_padding)


def mindcv(name: str) -> Any:
    from mindcv.models import create_model

    return create_model(name)


def mindocr(name: str) -> Any:
    """Its models are imported without its data loaders, plots and tokenizers, and the packages that those need."""
    if "mindocr" not in sys.modules:
        specification = importlib.util.find_spec("mindocr")
        assert specification
        sys.modules["mindocr"] = importlib.util.module_from_spec(specification)
        unused = ["mindocr.utils.visualize", "sentencepiece", "requests", "huggingface_hub", "huggingface_hub.utils"]
        # ABINet imports these, which MindSpore no longer has.
        parts = ("layers", "moe", "op_parallel_config", "transformer")
        unused += [f"mindspore.parallel._transformer.{part}" for part in parts]
        sys.modules.update({module: mock.MagicMock(__all__=[]) for module in unused})
    from mindocr.models import backbones, base_model, build_model

    def untrained(name: str, **options: Any) -> Any:
        """Several of its networks would download the weights of their backbone."""
        return backbones.build_backbone(
            name, **(options | {"pretrained": False} if "pretrained" in options else options)
        )

    with mock.patch.object(base_model, "build_backbone", untrained):
        return build_model(name)
