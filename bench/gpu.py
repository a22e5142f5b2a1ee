"""Checks and times target cuda beside PyTorch, on seeded models: `python -m bench.gpu [NAME]...`. Needs no network."""

# mypy: disable-error-code="import-not-found"

import copy
import itertools
import statistics
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fractile  # Before PyTorch, whose own cuDNN may be too old.
import timm
import torch
import transformers

from bench import export
from bench.error import tensor_error

BATCHES = (1, 32)
MAX_ERRORS = {"fp32": 1e-4, "fp16": 1e-2}
LEAST_GAIN_OVER_EAGER = 2  # In float16 at batch 1. Against CUDA graphs it must be 1, at each batch.
SEQUENCE_LENGTH = 128
ROUNDS = 50


def minilm() -> export.Recipe:
    def call(model: Any, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> Any:
        # The model would inspect the mask on the host, which a CUDA graph forbids.
        addend = (mask[:, None, None] - 1).to(model.dtype) * 1e4
        return model.encoder(model.embeddings(ids, types), addend).last_hidden_state

    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
    inputs = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], export.TOKENS)
    return export.Recipe(
        transformers.BertModel(transformers.BertConfig(**sizes)), call, {**inputs}, ["last_hidden_state"]
    )


RECIPES: dict[str, Callable[[], export.Recipe]] = {
    "resnet50": lambda: export.timm_classifier(timm.create_model("resnet50", zero_init_last=False)),
    "vit_base": lambda: export.timm_classifier(timm.create_model("vit_base_patch16_224")),
    "minilm": minilm,
}


def random_inputs(recipe: export.Recipe, batch: int) -> dict[str, Any]:
    if "pixel_values" in recipe.inputs:
        return {"pixel_values": torch.randn(batch, 3, 224, 224)}
    ids = torch.randint(1000, 20000, (batch, SEQUENCE_LENGTH))
    mask = (torch.arange(SEQUENCE_LENGTH) < 100).long().repeat(batch, 1)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": torch.zeros_like(ids)}


def as_cuda_graph(call: Callable[[], Any]) -> Callable[[], Any]:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return lambda: graph.replay()


def median_ms(calls: list[Callable[[], Any]]) -> list[float]:
    """The calls take turns, and each is timed until the GPU is idle."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, seconds in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
    return [1e3 * statistics.median(seconds) for seconds in times]


def measure(name: str, recipe: export.Recipe, path: Path, batch: int, precision: str) -> list[str]:
    """Prints one row, and gives what falls short."""
    inputs = {key: value.cuda() for key, value in random_inputs(recipe, batch).items()}
    expected = recipe.call(recipe.model, *inputs.values()).cpu().numpy()
    shapes = {key: tuple(value.shape) for key, value in inputs.items()}
    session = fractile.Session(path, target="cuda", precision=precision, shapes=shapes)
    on_host = sum(step["provider"] not in ("cuda", "runtime") for step in session.explain("json")["nodes"])

    dtype = torch.float16 if precision == "fp16" else torch.float32
    layout = torch.channels_last if precision == "fp16" else torch.contiguous_format
    model = copy.deepcopy(recipe.model).to(dtype=dtype, memory_format=layout)
    given = [x.to(dtype=dtype, memory_format=layout) if x.is_floating_point() else x for x in inputs.values()]

    def in_pytorch() -> Any:
        return recipe.call(model, *given)

    def in_fractile() -> Any:
        return fractile.run_on_gpu(session, inputs)[recipe.outputs[0]]

    # The first run compiles kernels and the second records them. Each warns if it has to take a slower way.
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        in_fractile()
        in_fractile()
    ours, eager, graphed = median_ms([in_fractile, in_pytorch, as_cuda_graph(in_pytorch)])
    error = tensor_error(torch.from_dlpack(in_fractile()).cpu().numpy(), expected)
    ratios = f"{eager / ours:.2f}x | {graphed / ours:.2f}x"
    print(f"| {name} | {batch} | {precision} | {error:.1e} | {on_host} | {ours:.3f} | {ratios} |", flush=True)
    shortfalls = {
        f"the error is above {MAX_ERRORS[precision]}": not error <= MAX_ERRORS[precision],
        "some nodes run on the host": on_host > 0,
        "it is slower than CUDA graphs": precision == "fp16" and graphed < ours,
        f"it is less than {LEAST_GAIN_OVER_EAGER}x as fast as eager PyTorch": (
            precision == "fp16" and batch == 1 and eager < LEAST_GAIN_OVER_EAGER * ours
        ),
    }
    return [text for text, is_so in shortfalls.items() if is_so] + [str(notice.message) for notice in notices]


def exported(name: str, path: Path) -> export.Recipe:
    torch.manual_seed(0)
    recipe = RECIPES[name]()
    # Without statistics of its own, a random ResNet's activations grow past float16's range.
    for module in recipe.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.bias += 0.5
    recipe.call(recipe.model.train(), *random_inputs(recipe, 2).values())
    export.write_onnx(recipe, False, path)
    recipe.model.eval()
    return recipe


def main() -> int:
    names = sys.argv[1:] or list(RECIPES)
    if not set(names) <= set(RECIPES) or not torch.cuda.is_available():
        print(f"this needs a GPU, and takes the names {', '.join(RECIPES)}", file=sys.stderr)
        return 2
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| model | batch | precision | error | host nodes | ms | against eager | against CUDA graphs |")
    print("|---" * 8 + "|")
    shortfalls = []
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        for name in names:
            path = Path(folder, f"{name}.onnx")
            recipe = exported(name, path)
            recipe.model.cuda()
            for batch, precision in itertools.product(BATCHES, MAX_ERRORS):
                try:
                    found = measure(name, recipe, path, batch, precision)
                except Exception as error:  # The remaining rows are still worth having.
                    traceback.print_exc()
                    found = [str(error)]
                shortfalls += [f"{name} at batch {batch} in {precision}: {text}" for text in found]
    print("", *shortfalls, sep="\n")
    return 1 if shortfalls else 0


if __name__ == "__main__":
    sys.exit(main())
