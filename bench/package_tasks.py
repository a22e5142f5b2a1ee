"""Uses one package as its users do. bench/packages.py runs this in the packages' environment, once per runtime.

usage: package_tasks.py RUNTIME PACKAGE RESULT.npz FILE...
"""

# mypy: disable-error-code="import-not-found"

import importlib.util
import sys
from pathlib import Path
from typing import Any

import numpy as np

Result = tuple[str, dict[str, Any]]  # An answer in words, and the numbers behind it.


def rapidocr(page: Path) -> Result:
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
    read = rapidocr.RapidOCR(params={key: str(models / name) for key, name in files.items()})(page)
    return " / ".join(read.txts), {"boxes": read.boxes, "scores": read.scores}


def magika(*files: Path) -> Result:
    from magika import Magika

    results = Magika().identify_paths(list(files))
    return " ".join(result.output.label for result in results), {"scores": [result.score for result in results]}


def piper(voice: Path, config: Path) -> Result:
    from piper import PiperVoice, SynthesisConfig

    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    chunks = PiperVoice.load(voice, config).synthesize("Good morning. The train leaves at noon.", without_noise)
    audio = np.concatenate([chunk.audio_float_array for chunk in chunks])
    return f"{audio.size} samples", {"audio": audio}


def fastembed(folder: Path, text: Path) -> Result:
    from fastembed import TextEmbedding

    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=str(folder))
    embeddings = np.array(list(model.embed(text.read_text().splitlines())))
    return f"ranking {np.argsort(-embeddings @ embeddings[0]).tolist()}", {"embeddings": embeddings}


def main(runtime: str, package: str, result: str, *files: str) -> None:
    if runtime == "fractile":
        if importlib.util.find_spec("onnxruntime"):
            sys.exit("the real ONNX Runtime can be imported")
        from fractile.onnxruntime import install

        install()
    answer, numbers = globals()[package](*map(Path, files))
    np.savez(result, answer=answer, **numbers)


if __name__ == "__main__":
    main(*sys.argv[1:])
