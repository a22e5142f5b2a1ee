"""Exports the zoo's PyTorch models: `python -m bench.export NAME...`, in the environment of requirements/export.txt."""

# mypy: disable-error-code="import-not-found"

import logging
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
import transformers

from bench import cache

TORCHSCRIPT_OPSET = 17
DYNAMO_OPSET = 18

# Sizes at which the symbolic dimensions are traced. They exceed 1, which the exporters would take for a constant.
TRACE_SIZES = {"batch": 2, "sequence": 5, "past": 3, "total": 8, "samples": 4000}

Dimensions = Sequence[int | str]


@dataclass(frozen=True)
class Recipe:
    """A model, the function that calls it with positional tensors, and the names that ONNX gives them."""

    model: Any
    call: Callable[..., Any]
    inputs: dict[str, tuple[torch.dtype, Dimensions]]
    outputs: Sequence[str]


class Positional(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.model = recipe.model
        self.call = recipe.call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(self.model, *inputs)


IMAGE = {"pixel_values": (torch.float32, ("batch", 3, 224, 224))}
TOKENS = (torch.int64, ("batch", "sequence"))


def timm_classifier(model: Any) -> Recipe:
    return Recipe(model, lambda model, image: model(image), {**IMAGE}, ["logits"])


def random_classifier(architecture: str, name: str) -> Recipe:
    """Seeded weights. Norms and biases all differ, and BatchNorm statistics are those of the model's photograph."""
    torch.manual_seed(0)
    model = timm.create_model(architecture)
    for parameter_name, parameter in model.named_parameters():
        if parameter_name.endswith("bias"):
            parameter.normal_(0.0, 0.1)
        elif parameter_name.endswith("gamma"):  # Layer scale starts near zero, which would hide each block.
            parameter.uniform_(0.1, 0.3)
        elif parameter.ndim == 1:
            parameter.uniform_(0.7, 1.1)
    batch_norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in batch_norms:
        norm.momentum = 1.0
        norm.bias += 0.5  # Centred activations make a random network amplify rounding errors.
    if batch_norms:
        model.train()(torch.from_numpy(cache.load_inputs(name)["pixel_values"]))
    return timm_classifier(model)


def vit() -> Recipe:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return Recipe(model, lambda model, image: model(image).logits, {**IMAGE}, ["logits"])


def detr() -> Recipe:
    def call(model: Any, image: torch.Tensor) -> Any:
        result = model(image)
        return result.logits, result.pred_boxes

    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return Recipe(model, call, {"pixel_values": (torch.float32, ("batch", 3, 320, 480))}, ["logits", "pred_boxes"])


def minilm() -> Recipe:
    return Recipe(
        transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"),
        lambda model, ids, mask, types: model(ids, attention_mask=mask, token_type_ids=types).last_hidden_state,
        {"input_ids": TOKENS, "attention_mask": TOKENS, "token_type_ids": TOKENS},
        ["last_hidden_state"],
    )


def distilbert_sst2() -> Recipe:
    repository = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    return Recipe(
        transformers.AutoModelForSequenceClassification.from_pretrained(repository),
        lambda model, ids, mask: model(ids, attention_mask=mask).logits,
        {"input_ids": TOKENS, "attention_mask": TOKENS},
        ["logits"],
    )


def distilgpt2() -> Recipe:
    """One graph for the prompt (an empty cache) and for each later token, with the names that Optimum uses."""

    def call(model: Any, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor) -> Any:
        state = transformers.DynamicCache(config=model.config)
        for layer, keys, values in zip(state.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        logits = model(ids, attention_mask=mask, position_ids=positions, past_key_values=state, use_cache=True).logits
        return logits, *(tensor for layer in state.layers for tensor in (layer.keys, layer.values))

    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    config = model.config
    slots = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]
    past = (torch.float32, ("batch", config.n_head, "past", config.n_embd // config.n_head))
    tokens = {"input_ids": TOKENS, "attention_mask": (torch.int64, ("batch", "total")), "position_ids": TOKENS}
    return Recipe(
        model,
        call,
        {**tokens, **{f"past_key_values.{slot}": past for slot in slots}},
        ["logits", *(f"present.{slot}" for slot in slots)],
    )


def whisper() -> Any:
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


def whisper_encoder() -> Recipe:
    return Recipe(
        whisper().model.encoder,
        lambda model, features: model(features).last_hidden_state,
        {"input_features": (torch.float32, ("batch", 80, 3000))},
        ["last_hidden_state"],
    )


def whisper_decoder() -> Recipe:
    def call(model: Any, ids: torch.Tensor, speech: torch.Tensor) -> Any:
        mask = torch.ones_like(ids)  # Without one, the model looks for packed sequences, which cannot be exported.
        result = model.model.decoder(ids, attention_mask=mask, encoder_hidden_states=speech, use_cache=False)
        return model.proj_out(result.last_hidden_state)

    speech = (torch.float32, ("batch", 1500, 384))
    return Recipe(whisper(), call, {"input_ids": TOKENS, "encoder_hidden_states": speech}, ["logits"])


def wav2vec2() -> Recipe:
    return Recipe(
        transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h"),
        lambda model, audio: model(audio).logits,
        {"input_values": (torch.float32, ("batch", "samples"))},
        ["logits"],
    )


RECIPES: dict[str, Callable[[str], Recipe]] = {
    "resnet18": lambda _: timm_classifier(timm.create_model("resnet18.a1_in1k", pretrained=True)),
    "resnet50": lambda _: timm_classifier(timm.create_model("resnet50.a1_in1k", pretrained=True)),
    "mobilenet_v2": lambda name: random_classifier("mobilenetv2_100", name),
    "efficientnet_b0": lambda name: random_classifier("efficientnet_b0", name),
    "convnext_tiny": lambda name: random_classifier("convnext_tiny", name),
    "vit_base": lambda _: vit(),
    "detr": lambda _: detr(),
    "minilm_torch": lambda _: minilm(),
    "distilbert_sst2": lambda _: distilbert_sst2(),
    "distilgpt2": lambda _: distilgpt2(),
    "whisper_encoder": lambda _: whisper_encoder(),
    "whisper_decoder": lambda _: whisper_decoder(),
    "wav2vec2": lambda _: wav2vec2(),
}


def write_onnx(recipe: Recipe, dynamo: bool, path: Path) -> None:
    examples = tuple(
        torch.ones([TRACE_SIZES[size] if isinstance(size, str) else size for size in dimensions], dtype=dtype)
        for dtype, dimensions in recipe.inputs.values()
    )
    axes = {
        name: {axis: size for axis, size in enumerate(dimensions) if isinstance(size, str)}
        for name, (_, dimensions) in recipe.inputs.items()
    }
    options: dict[str, Any] = (
        {"dynamic_shapes": (tuple(axes.values()),), "opset_version": DYNAMO_OPSET, "external_data": False}
        if dynamo
        else {"dynamic_axes": axes, "opset_version": TORCHSCRIPT_OPSET}
    )
    names = {"input_names": list(recipe.inputs), "output_names": list(recipe.outputs)}
    torch.onnx.export(Positional(recipe).eval(), examples, str(path), dynamo=dynamo, verbose=False, **names, **options)


def export(name: str) -> None:
    start = time.monotonic()
    with torch.no_grad(), cache.staged(cache.model_path(name)) as path:
        recipe = RECIPES[name.removesuffix(cache.DYNAMO_SUFFIX)](name)
        write_onnx(recipe, name.endswith(cache.DYNAMO_SUFFIX), path)
    print(f"exported {name} in {time.monotonic() - start:.0f} s", file=sys.stderr)


def main() -> int:
    warnings.simplefilter("ignore")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    status = 0
    for name in sys.argv[1:]:
        try:
            export(name)
        except Exception:  # The remaining models are still worth having.
            print(f"cannot export {name}:\n{traceback.format_exc()}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
