"""The language models that are measured, and their folders in the cache."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

from bench import cache
from bench.fetch import export_python

FLOAT32 = "fp32"


@dataclass(frozen=True)
class Model:
    size: str
    precision: str

    @property
    def name(self) -> str:
        return f"{self.size}-{self.precision}"

    @property
    def quantised(self) -> bool:
        return self.precision != FLOAT32

    @property
    def original(self) -> "Model":
        return Model(self.size, FLOAT32)

    @property
    def repository(self) -> str:
        return f"HuggingFaceTB/SmolLM2-{self.size}-Instruct"

    @property
    def folder(self) -> Path:
        """What onnxruntime-genai's builder made. Fractile and onnxruntime-genai both run it."""
        return cache.ZOO / f"smollm2-{self.name}"

    @property
    def gguf(self) -> Path:
        return cache.ZOO / f"smollm2-{self.name}.gguf"

    def download(self) -> Path:
        return Path(snapshot_download(self.repository, allow_patterns=["*.json", "merges.txt", "model.safetensors"]))

    def decoder(self) -> Any:
        return json.loads((self.folder / "genai_config.json").read_text())["model"]["decoder"]

    def file_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.folder.glob("model.onnx*"))

    def cache_bytes(self, tokens: int) -> int:
        """The keys and values of so many tokens, in float32."""
        decoder = self.decoder()
        values: int = decoder["num_hidden_layers"] * decoder["num_key_value_heads"] * decoder["head_size"]
        return 2 * 4 * values * tokens


MODELS = [Model(size, precision) for size in ("135M", "360M") for precision in ("int4", "int8", FLOAT32)]


def find_models(name: str) -> list[Model]:
    return [model for model in MODELS if name in (model.name, model.size, model.precision)]


def convert(model: Model) -> None:
    if model.folder.exists():
        return
    print(f"converting {model.name} to ONNX", file=sys.stderr)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with cache.staged(model.folder) as folder:
        command = [str(export_python()), "-m", "onnxruntime_genai.models.builder", "-e", "cpu", "-p", model.precision]
        command += ["-i", str(model.download()), "-o", str(folder), "-c", str(folder.parent / "scratch")]
        command += ["--extra_options", "hf_token=false", "prune_lm_head=true"]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if result.returncode:
            raise RuntimeError(f"the builder cannot convert {model.name}:\n{result.stderr[-2000:]}")
