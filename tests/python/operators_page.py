"""Writes docs/operators.md from the operators that the library accepts, ONNX Runtime's and the suite's exceptions."""

import collections
import re
import textwrap
from pathlib import Path

import fractile
import onnx
import onnx_suite
import onnxruntime
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"

TEMPLATE = """\
# Operators

<!-- Generated: edit and run tests/python/operators_page.py. -->

Fractile runs {standard} of the {all_standard} `ai.onnx` operators, from opset 7 to {opset}, and model-local functions.
A model with others is refused when it is loaded, by one error that names them all.

## The ONNX backend suite

{passing} of the {cases} node cases in onnx {version} pass ({rate:.1%}), on `cpu` and on `generic` alike:
`pytest tests/python/test_onnx_suite.py`. It also runs the suite's small models.

| Node cases that do not pass | Outcome | Reason |
|---|---|---|
{exceptions}

`fractile.backend` is the `onnx.backend` interface. Its keyword arguments are those of `Session`.

```python
import fractile.backend

outputs = fractile.backend.prepare(onnx.load("model.onnx"), target="generic").run([x])
```

## Supported

{supported}

## Refused

{refused}

## What ONNX Runtime runs and Fractile does not

ONNX Runtime {runtime_version} has CPU kernels for {runtime_count} operators. Fractile refuses these:

{lacking}

It also refuses some options of other operators, which [the last table](#where-onnx-leaves-room) names.

## Models that ONNX Runtime has optimised

A model that ONNX Runtime saved to `optimized_model_filepath` loads at any optimisation level, and so does the output of
its quantiser and of its transformer optimiser. Their operators are taken apart into standard ones, which Fractile then
fuses and lays out as it would the original's. Files in the `.ort` format are not read.

At `ORT_ENABLE_ALL`, ONNX Runtime stores filters in blocks of 16 channels on AVX-512 and AArch64, and of 8 on other x86
CPUs. The file does not say which, and ONNX Runtime reads it with the size of the CPU that loads it. Fractile takes the
first of these that gives an answer:

1. The one size that the model's counts of channels fit.
2. The size under which the weights of each output channel clearly share a magnitude, as trained ones mostly do.
3. If the weights only hint at a size, and it is not this CPU's, the model is refused. Use the original, which is
   just as fast.
4. Otherwise the model means what it means to ONNX Runtime on this CPU. If its weights give no hint at all, as
   with untrained ones, a notice says so. A [plan](plans.md) records the size.

## Types

| Types | Use |
|---|---|
| float64, float32, float16, bfloat16, 8-bit to 64-bit integers, bool | Arithmetic |
| The float8 types, float4e2m1, 4-bit and 2-bit integers | Storage: casts and quantisation; `ml_dtypes` in Python |
| Strings and maps | Moving elements, and [the operators for text and classical models](classical-ml.md) |
| Complex numbers, float6, sparse inputs | Refused |

## Where ONNX leaves room

| Operators | What Fractile does |
|---|---|
| Integer arithmetic | Wraps around. Dividing by zero gives zero. |
| Cast | A float that a 4-bit or 2-bit integer cannot hold becomes zero, as in ONNX's reference evaluator. |
| Random operators | Each run and each iteration draws new numbers. With a `seed` attribute, the \
numbers follow from it, and otherwise from the session's `seed`. They are not ONNX Runtime's. |
| Resize | Finds the nearest pixel exactly, and reads a scale such as 0.6 as the fraction 3/5. ONNX Runtime works in \
float32, and for a few sizes takes the neighbouring pixel. A blend of integers is rounded to the \
nearest, as in ONNX's reference evaluator. ONNX Runtime truncates it, so its result may be one lower. |
| Concat | An operand whose extent on the joined axis is 0 may have any extents on the other axes. |
| QuantizeLinear | NaN becomes the lowest code of an integer type, as in ONNX Runtime. |
| Einsum | Multiplies its operands from left to right. |
| DFT, STFT | Take any length in O(n log n), in float64. |
| DequantizePacked | Refuses the formats with lattice codebooks: `iq1_*`, `iq2_*` and `iq3_*`. |
| MatMulNBits | Takes codes of 2, 4 and 8 bits. With `g_idx`, weights become floats. |
| MatMulBnb4 | The weights become floats at load, eight times their size in the file. `--precision int8` narrows them. |
| MoE, QMoE | Read only the experts that are chosen, and route as ONNX Runtime does on the CPU: `use_sparse_mixer` has \
no effect, QMoE always normalises the softmax, and a weight in `router_weights` counts only if it is positive. They \
also take FC3 and each `swiglu_fusion`. |
| QMoE | Takes integer codes of 2, 3, 4 and 8 bits, which stay codes. Refuses float codes, and \
weights that were packed for a GPU. |
| DynamicQuantizeLSTM, QAttention | Compute in floats. ONNX Runtime also rounds an LSTM's states to 8 bits. |
| GroupQueryAttention | Rows of the present cache after the new tokens are zeros, or keep what they held if it is \
updated in place. A quantised cache and `output_qk` run without \
[the fused kernel](float-kernels.md#attention-over-a-cache). \
Refuses float8 caches, a `local_window_size` of 0, `q_norm_weight` and `k_norm_weight`. |
| MultiHeadAttention, com.microsoft.Attention | Take packed inputs and `do_rotary`, which ONNX Runtime takes only on a \
GPU. Only MultiHeadAttention takes `past_sequence_length`. |
| GatherBlockQuantized | An index out of range is an error, where ONNX Runtime gives zeros. |
| BeamSearch, WhisperBeamSearch, GreedySearch | Each sample gives what it would give alone. In a batch without \
`early_stopping`, ONNX Runtime may end a sample's search at another step. `sequences` is padded to its end. Refuses \
`extra_decoding_ids`, `cross_qk` and `non_speech_probs`. |
| Sampling | A seed gives the tokens that it gives in ONNX Runtime on Linux. Refuses a `presence_penalty` \
with its mask, and `filtered_logits`. |
| com.microsoft.LinearAttention, CausalConvWithState, GatedDeltaNet | Refuse `state_window`, `state_update_capacity`, \
`cu_seqlens` and an `ndim` other than 1. |
| Inverse | Computes in float64. A singular matrix gives Inf or NaN. |
"""


def qualified(domain, name):
    return f"{domain}.{name}" if domain else name


def refused_among(operators):
    """Loads one model with a node of each. The importer names all that its registry lacks before it checks any."""
    nodes = [helper.make_node(name, [], [f"y{i}"], domain=domain) for i, (domain, name) in enumerate(operators)]
    try:
        fractile.Session(helper.make_model(helper.make_graph(nodes, "all", [], [])).SerializeToString())
    except fractile.Error as error:
        names = set(re.findall(r"([\w.]+) \(node", str(error)))
        return {operator for operator in operators if qualified(*operator) in names}
    raise AssertionError("the model was loaded")


def by_domain(operators):
    names = collections.defaultdict(list)
    for domain, name in sorted(operators):
        names[domain or "ai.onnx"].append(name)
    return "\n\n".join(textwrap.fill(f"**{domain}**: {', '.join(names[domain])}.", 120) for domain in names)


def render():
    defined = {(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()}
    contributed = {(schema.domain, schema.name) for schema in onnxruntime_pybind11_state.get_all_operator_schema()}
    kernels = onnxruntime_pybind11_state.get_all_opkernel_def()
    on_cpu = {(kernel.domain, kernel.op_name) for kernel in kernels if kernel.provider == "CPUExecutionProvider"}
    refused = refused_among(defined | contributed | on_cpu)
    standard = {operator for operator in defined if operator[0] == ""}
    cases = onnx_suite.node_cases()
    listed = onnx_suite.exceptions()
    counts = collections.Counter(listed[case.name] for case in cases if case.name in listed)
    rows = sorted(counts.items(), key=lambda row: (-row[1], row[0].reason))
    return TEMPLATE.format(
        standard=len(standard - refused),
        all_standard=len(standard),
        opset=onnx.defs.onnx_opset_version(),
        version=onnx.__version__,
        passing=len(cases) - counts.total(),
        cases=len(cases),
        rate=1 - counts.total() / len(cases),
        exceptions="\n".join(f"| {count} | {why.outcome} | {why.reason} |" for why, count in rows),
        supported=by_domain((defined | contributed) - refused),
        refused=by_domain(defined & refused),
        runtime_version=onnxruntime.__version__,
        runtime_count=len(on_cpu),
        lacking=by_domain(on_cpu & refused),
    )


if __name__ == "__main__":
    PAGE.write_text(render())
