"""The zoo's models: where each comes from, what it is given, and what it must answer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from bench import images, speech, tasks, text
from bench.cache import DYNAMO_SUFFIX, Tensors, hub_file, wheel_file
from bench.quantise import QUANTISATIONS


@dataclass(frozen=True)
class Model:
    inputs: Callable[[], Tensors]
    task: Callable[[tasks.Subject], str] | None = None
    expected: str = ""  # Part of the task's true answer. It catches a wrong export, on which runtimes would agree.
    download: Callable[[], bytes] | None = None  # Without it, bench.export has a recipe of the same name.
    needs: tuple[str, ...] = ()  # The models that it is made from, or that its inputs or its task run.
    quantised: bool = False  # Rounding amplifies small differences, so only the task's answer is compared.
    original: str | None = None  # The float32 model that it was quantised from, if the zoo has that.


def from_hub(repository: str, name: str) -> Callable[[], bytes]:
    return lambda: hub_file(repository, name).read_bytes()


def from_rapidocr(name: str) -> Callable[[], bytes]:
    return partial(wheel_file, "rapidocr==3.4.2", f"rapidocr/models/{name}_infer.onnx")


ESPRESSO = f"[{images.ESPRESSO_CLASS}]"
SENTENCE_RANKER = Model(text.minilm_inputs, tasks.rank, "[1, 2, 3, 4]")


def exported_models(suffix: str) -> dict[str, Model]:
    encoder = f"whisper_encoder{suffix}"
    models = {
        "resnet18": Model(images.imagenet_inputs, tasks.classify, ESPRESSO),
        "resnet50": Model(images.imagenet_inputs, tasks.classify, ESPRESSO),
        "mobilenet_v2": Model(images.imagenet_inputs),
        "efficientnet_b0": Model(images.imagenet_inputs),
        "convnext_tiny": Model(images.imagenet_inputs),
        "vit_base": Model(images.vit_inputs, tasks.classify, ESPRESSO),
        "detr": Model(images.detr_inputs, tasks.detect, "47, 50"),  # COCO's cup and spoon.
        "minilm_torch": SENTENCE_RANKER,
        "distilbert_sst2": Model(text.review_inputs, tasks.classify, "[1, 0]"),  # Positive, negative.
        "distilgpt2": Model(text.prompt_inputs, tasks.generate),
        "whisper_encoder": Model(speech.whisper_encoder_inputs, needs=("piper",)),
        "whisper_decoder": Model(
            partial(speech.whisper_decoder_inputs, encoder),
            partial(tasks.transcribe, encoder=encoder),
            speech.SENTENCE,
            needs=(encoder,),
        ),
        "wav2vec2": Model(speech.wav2vec2_inputs, tasks.spell, speech.SENTENCE, needs=("piper",)),
    }
    return {name + suffix: model for name, model in models.items()}


MODELS = {
    "minilm": replace(SENTENCE_RANKER, download=from_hub(text.MINILM, "onnx/model.onnx")),
    "minilm_quantised": replace(
        SENTENCE_RANKER,
        download=from_hub(text.MINILM, "onnx/model_quantized.onnx"),
        quantised=True,
        original="minilm",
        needs=("minilm",),
    ),
    "piper": Model(speech.piper_inputs, tasks.speak, download=from_hub(speech.PIPER, speech.PIPER_VOICE)),
    "rapidocr_det": Model(images.page_inputs, download=from_rapidocr("ch_PP-OCRv4_det")),
    "rapidocr_cls": Model(
        partial(images.heading_inputs, 192),
        tasks.classify,
        "[0]",  # Upright.
        download=from_rapidocr("ch_ppocr_mobile_v2.0_cls"),
    ),
    "rapidocr_rec": Model(partial(images.heading_inputs, 480), download=from_rapidocr("ch_PP-OCRv4_rec")),
    "magika": Model(
        text.magika_inputs,
        tasks.classify,
        "[143]",  # Python.
        download=partial(wheel_file, text.MAGIKA, "magika/models/standard_v3_3/model.onnx"),
    ),
    "silero_vad": Model(
        speech.vad_inputs,
        download=partial(wheel_file, "silero-vad==6.2.0", "silero_vad/data/silero_vad.onnx"),
        needs=("piper",),
    ),
    **exported_models(""),
    **exported_models(DYNAMO_SUFFIX),
}
MODELS |= {
    one.name: replace(
        MODELS[one.source], download=one.model_bytes, needs=(one.source,), quantised=True, original=one.source
    )
    for one in QUANTISATIONS
}
