"""Builds llama.cpp for this processor, in the cache, and writes the models in its format."""

# mypy: disable-error-code="import-not-found, no-untyped-call"

import ctypes
import json
import os
import subprocess
import sys
from functools import cache as once
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
import safetensors

from bench import cache
from bench.generation.models import Model

# This source package holds llama.cpp, and Python declarations of its C interface.
VERSION = "0.3.38"
SOURCE = cache.ROOT / "llama.cpp" / f"llama_cpp_python-{VERSION}"
LIBRARIES = SOURCE / "build" / "bin"
FILE_TYPES = {"int4": "Q4_0", "int8": "Q8_0"}


def build() -> None:
    if (LIBRARIES / "libllama.so").exists():
        return
    print(f"building llama.cpp in {SOURCE}", file=sys.stderr)
    if not SOURCE.exists():
        with cache.staged(SOURCE) as path:
            download = ["download", "--quiet", "--no-deps", "--no-binary=llama-cpp-python", "--dest", str(path.parent)]
            subprocess.run([sys.executable, "-m", "pip", *download, f"llama-cpp-python=={VERSION}"], check=True)
            subprocess.run(["tar", "-xf", next(path.parent.glob("*.tar.gz"))], cwd=path.parent, check=True)
    options = ["-DCMAKE_BUILD_TYPE=Release", "-DBUILD_SHARED_LIBS=ON", "-DGGML_NATIVE=ON", "-DGGML_LLAMAFILE=ON"]
    options += [f"-DLLAMA_BUILD_{part}=OFF" for part in ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "APP")]
    for command in (
        ["cmake", "-S", "vendor/llama.cpp", "-B", "build", "-G", "Ninja", "--log-level=WARNING", *options],
        ["cmake", "--build", "build", "--target", "llama"],
    ):
        subprocess.run(command, cwd=SOURCE, stdout=sys.stderr, check=True)


@once
def library() -> Any:
    """The functions of llama.h."""
    os.environ["LLAMA_CPP_LIB_PATH"] = str(LIBRARIES)
    sys.path.append(str(SOURCE))
    import llama_cpp

    llama_cpp._logger.set_verbose(False)
    llama_cpp.llama_backend_init()
    return llama_cpp


def system_info() -> str:
    """What llama.cpp says that it was built with. A build that would lose unfairly is an error."""
    info: str = library().llama_print_system_info().decode()
    flags = Path("/proc/cpuinfo").read_text().split()
    native = {"avx2": "AVX2", "avx512f": "AVX512", "avx512_vnni": "AVX512_VNNI", "asimddp": "DOTPROD"}
    for feature in ["LLAMAFILE", *(feature for flag, feature in native.items() if flag in flags)]:
        if f" {feature} = 1" not in info:
            raise RuntimeError(f"llama.cpp was built without {feature}; delete {SOURCE} to build it again")
    return " ".join(info.replace(" = 1 |", "").split())


def write_float32(model: Model, path: Path) -> None:
    """The file has no tokenizer, since the benchmark deals in token ids."""
    folder = model.download()
    config = json.loads((folder / "config.json").read_text())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in sorted(safetensors.deserialize((folder / "model.safetensors").read_bytes())):
        tensor = np.frombuffer(stored["data"], ml_dtypes.bfloat16).astype(np.float32).reshape(stored["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, and not a head's halves.
            tensor = tensor.reshape(-1, 2, head_size // 2, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(f"{names[name.removesuffix('.weight')]}.weight", tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(model: Model) -> None:
    if model.gguf.exists():
        return
    if model.quantised:
        convert(model.original)
    print(f"converting {model.name} to GGUF", file=sys.stderr)
    with cache.staged(model.gguf) as path:
        if not model.quantised:
            write_float32(model, path)
            return
        llama = library()
        options = llama.llama_model_quantize_default_params()
        options.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{FILE_TYPES[model.precision]}")
        if llama.llama_model_quantize(bytes(model.original.gguf), bytes(path), ctypes.byref(options)):
            raise RuntimeError(f"llama.cpp cannot quantise {model.original.gguf}")
