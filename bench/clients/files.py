"""Gathers the arguments of each task in tasks.py."""

import json
import re
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from bench import cache, speech, text
from bench.fetch import fetch
from bench.generation import models

HEADERS_PACKAGE = "onnxruntime-cpp=1.24.2=*cpu"
FUNCTIONS_IN_HEADERS = 415
SOURCES = cache.REPOSITORY / "src/api/onnxruntime"

KINDS_MODEL = """
<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1], producer_name: "bench", metadata_props: ["a": "1", "b": ""]>
kinds (string[n] words, seq(int64[]) numbers, map(string, float[]) counts, float[pair, 2] rows, float[1] shift,
       optional(float[1]) maybe)
   => (string[n] doubled, seq(int64[]) same, float[1, 3] vector, seq(map(string, float[])) scores,
       int4[pair, 2] nibbles, bool is_given)
<float[1] shift = {0}, float[1] scale = {1}>
{
    doubled = StringConcat(words, words)
    same = Identity(numbers)
    vector = ai.onnx.ml.DictVectorizer<string_vocabulary = ["apple", "fig", "pear"]>(counts)
    scaled = Mul(rows, scale)
    scores = ai.onnx.ml.ZipMap<classlabels_strings = ["yes", "no"]>(scaled)
    shifted = Add(rows, shift)
    nibbles = Cast<to = 22>(shifted)
    is_given = OptionalHasElement(maybe)
}
"""


def headers() -> Path:
    """The folder of ONNX Runtime's published headers, which its wheel lacks."""
    prefix = cache.ROOT / "onnxruntime-cpp"
    if not prefix.exists():
        with cache.staged(prefix) as temporary:
            options = ["--yes", "--quiet", "--no-deps", "--override-channels", "--channel", "conda-forge"]
            subprocess.run(["micromamba", "create", *options, "--prefix", str(temporary), HEADERS_PACKAGE], check=True)
    return prefix / "include/onnxruntime/core/session"


def compile_cpp(name: str, *options: object) -> None:
    words = ["c++", "-std=c++20", f"-I{headers()}", Path(__file__).with_name(name), *options]
    subprocess.run(list(map(str, words)), check=True)


def check_table(folder: Path) -> None:
    names = re.findall(r'"(\w+)"', (SOURCES / "names.inc").read_text())[:FUNCTIONS_IN_HEADERS]
    (folder / "slots.inc").write_text("".join(f"SLOT({position}, {name})\n" for position, name in enumerate(names)))
    (folder / "sources.inc").write_text("".join(f'#include "{path}"\n' for path in sorted(SOURCES.glob("*.cpp"))))
    folders = (folder, cache.REPOSITORY / "src", cache.REPOSITORY / "include")
    compile_cpp("check_table.cpp", "-fsyntax-only", "-Wno-ignored-attributes", *(f"-I{path}" for path in folders))


def cpp_files(folder: Path) -> list[Path]:
    """The task links the program, since a program is bound to the library that it was linked to."""
    check_table(folder)
    compile_cpp("program.cpp", "-c", "-o", folder / "program.o")
    onnx.save(onnx.parser.parse_model(KINDS_MODEL), folder / "kinds.onnx")
    return [folder / "program.o", cache.hub_file(text.MINILM, "onnx/model.onnx"), folder / "kinds.onnx"]


def sherpa_vad_files(folder: Path) -> list[Path]:
    fetch(["piper", "silero_vad"])
    np.save(folder / "audio.npy", np.tile(np.pad(speech.audio(), speech.LISTENER_RATE_HZ // 2), 2))
    return [cache.model_path("silero_vad"), folder / "audio.npy"]


def sherpa_tts_files(folder: Path) -> list[Path]:
    """Piper's voice, with the metadata and the table of tokens that sherpa-onnx reads."""
    config = json.loads(cache.hub_file(speech.PIPER, f"{speech.PIPER_VOICE}.json").read_bytes())
    metadata = {
        "model_type": "vits",
        "comment": "piper",
        "language": "English",
        "voice": config["espeak"]["voice"],
        "has_espeak": "1",
        "n_speakers": "1",
        "sample_rate": str(config["audio"]["sample_rate"]),
    }
    model = onnx.load(cache.hub_file(speech.PIPER, speech.PIPER_VOICE))
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, folder / "voice.onnx")
    tokens = "".join(f"{symbol} {numbers[0]}\n" for symbol, numbers in config["phoneme_id_map"].items())
    (folder / "tokens.txt").write_text(tokens, "utf-8")
    (folder / "phonemes.txt").write_text(speech.PHONEMES, "utf-8")
    return [folder / "voice.onnx", folder / "tokens.txt", folder / "phonemes.txt"]


def genai_files(precision: str, folder: Path) -> list[Path]:
    model = models.Model("135M", precision)
    models.convert(model)
    return [model.folder]


CLIENTS: dict[str, Callable[[Path], list[Path]]] = {
    "sherpa-vad": sherpa_vad_files,
    "sherpa-tts": sherpa_tts_files,
    "genai": partial(genai_files, models.FLOAT32),
    "genai-int4": partial(genai_files, "int4"),
    "cpp": cpp_files,
}
