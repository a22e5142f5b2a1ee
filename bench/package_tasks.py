"""Uses one package as its users do. bench/packages.py runs this in the packages' environment, once per runtime.

usage: package_tasks.py RUNTIME THREADS PACKAGE RESULT.npz FILE...

A task is a function that loads its package and gives the work to do. The work is done once for each line of the
standard input, and its seconds are written to the standard output. The first result is saved.
"""

# mypy: disable-error-code="import-not-found, import-untyped"

import importlib.util
import os
import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Result = tuple[str, dict[str, Any]]  # An answer in words, and the numbers behind it.
Work = Callable[[], Result]

SPEECH = "Good morning. The train leaves at noon."


def rapidocr(page: Path) -> Work:
    import rapidocr

    # It downloads each of these that it is not given. The font is only read for drawing.
    models = Path(rapidocr.__file__).parent / "models"
    files = {
        "Det.model_path": "ch_PP-OCRv4_det_infer.onnx",
        "Cls.model_path": "ch_ppocr_mobile_v2.0_cls_infer.onnx",
        "Rec.model_path": "ch_PP-OCRv4_rec_infer.onnx",
        "Rec.rec_keys_path": "ppocr_keys_v1.txt",
        "Global.font_path": "unused.ttf",
    }
    reader = rapidocr.RapidOCR(params={key: str(models / name) for key, name in files.items()})

    def work() -> Result:
        read = reader(page)
        return " / ".join(read.txts), {"boxes": read.boxes, "scores": read.scores}

    return work


def magika(*files: Path) -> Work:
    from magika import Magika

    model = Magika()

    def work() -> Result:
        results = model.identify_paths(list(files))
        return " ".join(result.output.label for result in results), {"scores": [result.score for result in results]}

    return work


def piper(model: Path, config: Path) -> Work:
    from piper import PiperVoice, SynthesisConfig

    voice, without_noise = PiperVoice.load(model, config), SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def work() -> Result:
        audio = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(SPEECH, without_noise)])
        return f"{audio.size} samples", {"audio": audio}

    return work


def kokoro(model: Path, voices: Path) -> Work:
    from kokoro_onnx import Kokoro

    speaker = Kokoro(str(model), str(voices))

    def work() -> Result:
        audio, _ = speaker.create(SPEECH, speaker.get_voices()[0], trim=False)
        frames = np.lib.stride_tricks.sliding_window_view(audio, 512)[::128]
        return f"{audio.size} samples", {"spectrogram": np.abs(np.fft.rfft(frames * np.hanning(512)))}

    return work


def ranked(embeddings: Any) -> Result:
    return f"ranking {np.argsort(-embeddings @ embeddings[0]).tolist()}", {"embeddings": embeddings}


def fastembed(folder: Path, text: Path) -> Work:
    from fastembed import TextEmbedding

    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=str(folder))
    sentences = text.read_text().splitlines()
    return lambda: ranked(np.array(list(model.embed(sentences))))


def sentence_transformers(folder: Path, text: Path) -> Work:
    from sentence_transformers import SentenceTransformer

    model, sentences = SentenceTransformer(str(folder), backend="onnx"), text.read_text().splitlines()
    return lambda: ranked(model.encode(sentences))


def optimum_classification(folder: Path, text: Path) -> Work:
    from optimum.onnxruntime import pipeline

    classify, reviews = pipeline("text-classification", str(folder)), text.read_text().splitlines()

    def work() -> Result:
        results = classify(reviews, batch_size=len(reviews), function_to_apply="none")
        return " ".join(result["label"] for result in results), {"logits": [result["score"] for result in results]}

    return work


def generation(model: Any, tokenizer: Any, **inputs: Any) -> Work:
    """Optimum has two ways to run a model, and this takes both."""

    def work() -> Result:
        texts, logits = [], {}
        for binds in (False, True):
            model.use_io_binding = binds
            made = model.generate(**inputs, max_new_tokens=32, output_logits=True, return_dict_in_generate=True)
            texts += tokenizer.batch_decode(made.sequences, skip_special_tokens=True)
            logits[f"logits, use_io_binding={binds}"] = np.stack(made.logits)
        return " / ".join(texts), logits

    return work


def optimum_t5(folder: Path, text: Path) -> Work:
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompts = [f"translate English to German: {line}" for line in text.read_text().splitlines()]
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    return generation(ORTModelForSeq2SeqLM.from_pretrained(folder), tokenizer, **inputs)


def optimum_whisper(folder: Path, audio: Path) -> Work:
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    processor = AutoProcessor.from_pretrained(folder)
    inputs = processor(np.load(audio), sampling_rate=16000, return_tensors="pt")
    return generation(ORTModelForSpeechSeq2Seq.from_pretrained(folder), processor, **inputs, language="en")


def limit_threads(threads: int) -> None:
    """Some packages have no setting for it, so every session is given the count."""
    import onnxruntime

    start = onnxruntime.InferenceSession.__init__

    def limited(session: Any, model: Any, sess_options: Any = None, *others: Any, **named: Any) -> None:
        options = sess_options or onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        start(session, model, options, *others, **named)

    onnxruntime.InferenceSession.__init__ = limited


def main(runtime: str, threads: str, package: str, result: str, *files: str) -> None:
    # Packages print, and that must not mix with the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    if runtime == "fractile":
        if importlib.util.find_spec("onnxruntime"):
            sys.exit("the real ONNX Runtime can be imported")
        from fractile.onnxruntime import install

        install()
    if int(threads):
        limit_threads(int(threads))
    tasks = globals() | runpy.run_path(str(Path(__file__).with_name("clients") / "tasks.py"))
    work = tasks[package.replace("-", "_")](*map(Path, files))
    for turn, _ in enumerate(sys.stdin):
        start = time.perf_counter()
        answer, numbers = work()
        seconds = time.perf_counter() - start
        if turn == 0:
            np.savez(result, answer=answer, **numbers)
        print(seconds, file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
