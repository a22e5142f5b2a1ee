"""Downloads SmolLM2-135M-Instruct, writes it as an ONNX model with 8-bit weights, and prints the model's folder.

The graph has the form that onnxruntime-genai's builder gives it. That builder converts many more kinds of model,
but it needs PyTorch, and this needs only NumPy and onnx.
"""

# mypy: disable-error-code="no-untyped-call"

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import safetensors
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
COPIED = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json")
FOLDER = Path(os.environ.get("FRACTILE_CACHE") or Path.home() / ".cache" / "fractile") / "smollm2-135M"
BLOCK = 32  # The weights that share a scale.
MICROSOFT = "com.microsoft"

Array = NDArray[Any]


class Llama:
    """Builds the graph. A value is named after the weights or the step that made it."""

    def __init__(self, config: dict[str, Any], weights: dict[str, Array]) -> None:
        self.config = config
        self.weights = weights
        self.head_size = config["hidden_size"] // config["num_attention_heads"]
        self.graph = helper.make_graph([], "llama", [], [])

    def constant(self, name: str, array: Array) -> str:
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def node(self, op: str, inputs: list[str], *outputs: str, **attributes: Any) -> str:
        self.graph.node.append(helper.make_node(op, inputs, outputs, name=outputs[0], **attributes))
        return outputs[0]

    def quantise(self, name: str, matrix: Array) -> list[str]:
        """Returns the names of the codes, in which 128 stands for zero, and of the scales."""
        blocks = matrix.reshape(len(matrix), -1, BLOCK)
        scales = np.abs(blocks).max(axis=2) / 127
        codes = np.rint(blocks / np.maximum(scales, np.finfo(np.float32).tiny)[..., None]) + 128
        return [self.constant(f"{name}.codes", codes.astype(np.uint8)), self.constant(f"{name}.scales", scales)]

    def multiply(self, x: str, quantised: list[str], shape: tuple[int, ...], output: str) -> str:
        form = {"N": shape[0], "K": shape[1], "bits": 8, "block_size": BLOCK, "accuracy_level": 4}
        return self.node("MatMulNBits", [x, *quantised], output, domain=MICROSOFT, **form)

    def linear(self, x: str, name: str, *parts: str) -> str:
        """Several parts are joined into one product."""
        matrix = np.concatenate([self.weights[f"{part}.weight"] for part in parts or [name]])
        return self.multiply(x, self.quantise(name, matrix), matrix.shape, name)

    def normalise(self, x: str, name: str) -> str:
        gains = self.constant(f"{name}.weight", self.weights[f"{name}.weight"])
        return self.node("SimplifiedLayerNormalization", [x, gains], name, epsilon=self.config["rms_norm_eps"])

    def attend(self, x: str, layer: int, shared_inputs: list[str]) -> str:
        name = f"model.layers.{layer}.self_attn"
        heads, key_heads = self.config["num_attention_heads"], self.config["num_key_value_heads"]
        past = [f"past_key_values.{layer}.{part}" for part in ("key", "value")]
        present = [f"present.{layer}.{part}" for part in ("key", "value")]
        for ends, names, length in ((self.graph.input, past, "past"), (self.graph.output, present, "total")):
            shape = ["batch", key_heads, length, self.head_size]
            ends.extend(helper.make_tensor_value_info(one, TensorProto.FLOAT, shape) for one in names)
        qkv = self.linear(x, f"{name}.qkv_proj", *(f"{name}.{part}_proj" for part in "qkv"))
        form = {"num_heads": heads, "kv_num_heads": key_heads, "do_rotary": 1}
        self.node("GroupQueryAttention", [qkv, "", "", *past, *shared_inputs], name, *present, domain=MICROSOFT, **form)
        return self.linear(name, f"{name}.o_proj")

    def feed_forward(self, x: str, name: str) -> str:
        gate = self.linear(x, f"{name}.gate_proj")
        opening = self.node("Mul", [gate, self.node("Sigmoid", [gate], f"{name}.sigmoid")], f"{name}.silu")
        gated = self.node("Mul", [opening, self.linear(x, f"{name}.up_proj")], f"{name}.gated")
        return self.linear(gated, f"{name}.down_proj")

    def attention_inputs(self) -> list[str]:
        """Each sequence's last position, the longest length, and the rotary tables."""
        one = self.constant("one", np.array([1]))
        lengths = self.node("ReduceSum", ["attention_mask", one], "lengths", keepdims=0)
        last = self.node("Sub", [lengths, one], "last")
        total = self.node("Gather", [self.node("Shape", ["attention_mask"], "shape"), one], "longest")
        rates = self.config["rope_theta"] ** -(np.arange(0, self.head_size, 2) / self.head_size)
        angles = np.outer(np.arange(self.config["max_position_embeddings"]), rates)
        return [
            *(self.node("Cast", [name], f"{name}.int32", to=TensorProto.INT32) for name in (last, total)),
            self.constant("cos", np.cos(angles).astype(np.float32)),
            self.constant("sin", np.sin(angles).astype(np.float32)),
        ]

    def model(self) -> onnx.ModelProto:
        table = self.weights["model.embed_tokens.weight"]  # It also gives the logits.
        for name, length in (("input_ids", "tokens"), ("attention_mask", "total")):
            self.graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", length]))
        self.graph.output.append(
            helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", "tokens", len(table)])
        )
        codes, scales = self.quantise("embeddings", table)
        rows = self.node("Reshape", [codes, self.constant("table_shape", np.array(table.shape))], "table")
        form = {"bits": 8, "block_size": BLOCK}
        x = self.node("GatherBlockQuantized", [rows, "input_ids", scales], "embedded", domain=MICROSOFT, **form)
        shared_inputs = self.attention_inputs()
        for layer in range(self.config["num_hidden_layers"]):
            name = f"model.layers.{layer}"
            attended = self.attend(self.normalise(x, f"{name}.input_layernorm"), layer, shared_inputs)
            x = self.node("Add", [x, attended], f"{name}.attended")
            fed = self.feed_forward(self.normalise(x, f"{name}.post_attention_layernorm"), f"{name}.mlp")
            x = self.node("Add", [x, fed], name)
        self.multiply(self.normalise(x, "model.norm"), [codes, scales], table.shape, "logits")
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=10)


def convert(folder: Path) -> None:
    for name in COPIED:
        shutil.copyfile(hf_hub_download(REPOSITORY, name), folder / name)
    stored = safetensors.deserialize(Path(hf_hub_download(REPOSITORY, "model.safetensors")).read_bytes())
    weights = {
        name: np.frombuffer(tensor["data"], ml_dtypes.bfloat16).astype(np.float32).reshape(tensor["shape"])
        for name, tensor in stored
    }
    model = Llama(json.loads((folder / "config.json").read_text()), weights).model()
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="model.onnx.data")


def main() -> None:
    if not FOLDER.exists():
        print(f"converting {REPOSITORY}", file=sys.stderr)
        FOLDER.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER.parent) as scratch:  # An interrupted run leaves no half model.
            unfinished = Path(scratch) / FOLDER.name
            unfinished.mkdir()
            convert(unfinished)
            unfinished.rename(FOLDER)
    print(FOLDER)


if __name__ == "__main__":
    main()
