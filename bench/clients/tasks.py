"""The tasks of package_tasks.py that use libonnxruntime from C or C++."""

# mypy: disable-error-code="import-not-found,import-untyped"

from __future__ import annotations

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from bench.package_tasks import Result, Work

THREADS = int(os.environ.get("OMP_NUM_THREADS", "0"))
NEW_TOKENS = 24


def library() -> Path:
    """Both runtimes keep it in the same place."""
    import onnxruntime

    return min(Path(onnxruntime.__file__).with_name("capi").glob("libonnxruntime.so*"))


def is_fractile() -> bool:
    return "fractile" in sys.modules


def require_only(wanted: Path) -> None:
    loaded = {
        line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "/libonnxruntime.so" in line
    }
    if loaded != {str(wanted.resolve())}:
        raise RuntimeError(f"{wanted} should be the only libonnxruntime, but these are loaded: {loaded}")


def import_sherpa() -> Any:
    """It brings a libonnxruntime of its own, which is the reference. One that is already loaded takes its place."""
    if is_fractile():
        ctypes.CDLL(str(library()))
    import sherpa_onnx

    require_only(library() if is_fractile() else Path(sherpa_onnx.__file__).with_name("lib") / "libonnxruntime.so")
    return sherpa_onnx


def sherpa_vad(model: Path, audio: Path) -> Work:
    sherpa, samples = import_sherpa(), np.load(audio)
    config = sherpa.VadModelConfig(sherpa.SileroVadModelConfig(str(model)), num_threads=THREADS or 1)
    detector, window = sherpa.VoiceActivityDetector(config), config.silero_vad.window_size

    def work() -> Result:
        detector.reset()
        is_speech, segments = [], []
        for start in range(0, samples.size, window):
            detector.accept_waveform(samples[start : start + window])
            is_speech.append(detector.is_speech_detected())
        detector.flush()
        while not detector.empty():
            segments.append((detector.front.start, len(detector.front.samples)))
            detector.pop()
        if not segments:
            raise RuntimeError("no speech was found")
        return f"speech at {segments}", {"is_speech": is_speech}

    return work


def sherpa_tts(model: Path, tokens: Path, phonemes: Path) -> Work:
    sherpa = import_sherpa()
    vits = sherpa.OfflineTtsVitsModelConfig(model=str(model), tokens=str(tokens), noise_scale=0, noise_scale_w=0)
    sentence = sherpa.GenerationConfig()
    sentence.phoneme_codepoints = [list(map(ord, phonemes.read_text("utf-8")))]
    speaker = sherpa.OfflineTts(sherpa.OfflineTtsConfig(sherpa.OfflineTtsModelConfig(vits, num_threads=THREADS or 1)))

    def work() -> Result:
        audio = np.array(speaker.generate("unused", sentence).samples, np.float32)
        if not audio.size:
            raise RuntimeError("nothing was said")
        return f"{audio.size} samples", {"audio": audio}

    return work


def genai(folder: Path) -> Work:
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": THREADS}}}}))
    model = genai.Model(config)
    require_only(library())
    tokenizer = genai.Tokenizer(model)
    question = json.dumps([{"role": "user", "content": "What is the capital of France?"}])
    prompt = tokenizer.encode(tokenizer.apply_chat_template(question, add_generation_prompt=True))

    def work() -> Result:
        """Once with a cache that is updated in place, and once with one that grows."""
        texts, logits = [], {}
        for shares in (True, False):
            options = genai.GeneratorParams(model)
            options.set_search_options(
                do_sample=False, max_length=len(prompt) + NEW_TOKENS, past_present_share_buffer=shares
            )
            generator = genai.Generator(model, options)
            generator.append_tokens(prompt)
            rows = []
            while not generator.is_done():
                rows.append(generator.get_logits().copy())
                generator.generate_next_token()
            texts.append(tokenizer.decode(generator.get_sequence(0)[len(prompt) :]))
            logits[f"logits, past_present_share_buffer={shares}"] = np.stack(rows)
        return " / ".join(texts), logits

    return work


def genai_int4(folder: Path) -> Work:
    """Each runtime rounds the activations to 8 bits in its own way, so only the choices of tokens are comparable."""
    generate = genai(folder)

    def work() -> Result:
        text, logits = generate()
        return text, {name: rows.argmax(-1) for name, rows in logits.items()}

    return work


def cpp(compiled: Path, *models: Path) -> Work:
    folder = compiled.with_name("fractile" if is_fractile() else "reference")
    folder.mkdir()
    for name in ("libonnxruntime.so", "libonnxruntime.so.1"):
        (folder / name).symlink_to(library())
    link = [f"-L{folder}", "-lonnxruntime", f"-Wl,-rpath,{folder}", "-pthread"]
    subprocess.run(["c++", compiled, *link, "-o", folder / "program"], check=True)

    def work() -> Result:
        command = [folder / "program", *models, folder / "embeddings.bin"]
        facts = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        return facts, {"embeddings": np.fromfile(folder / "embeddings.bin", np.float32)}

    return work
