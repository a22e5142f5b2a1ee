"""Small random language models, written as onnxruntime-genai's builder writes each family."""

import dataclasses

import numpy as np
from models import graph, model, node
from onnx import helper

LAYERS = 2
VOCABULARY = 96
HIDDEN = 48
CONTEXT = 256
WINDOW = 6
# Phi-3 takes other rotary tables for a sequence longer than this.
SHORT_CONTEXT = 12


@dataclasses.dataclass(frozen=True)
class Family:
    heads: int = 6
    kv_heads: int = 2
    head_size: int = 16
    rotated: int = 16
    has_bias: bool = False
    # Q and K are normalised head by head, and so are not packed with V.
    normalises_heads: bool = False
    # Layer 0 sees a window, and its cache slides if the caller gives it a fixed capacity.
    has_window: bool = False
    has_local_tables: bool = False
    has_long_tables: bool = False
    has_sinks: bool = False
    softcap: float = 0.0


FAMILIES = {
    "llama3": Family(),
    "qwen2.5": Family(heads=7, kv_heads=1, has_bias=True),
    "qwen3": Family(heads=4, head_size=32, rotated=32, normalises_heads=True),
    "phi3": Family(heads=2, head_size=32, rotated=16, has_long_tables=True),
    "gemma2": Family(heads=4, has_window=True, softcap=2.0),
    "gemma3": Family(heads=4, kv_heads=1, normalises_heads=True, has_window=True, has_local_tables=True),
    # Its attention only: the experts are a plain gated layer here.
    "gpt-oss": Family(heads=16, has_bias=True, has_window=True, has_sinks=True),
}


def cache_names():
    """Each past input, with the present output that takes its place in the next run."""
    return {f"past_key_values.{i}.{side}": f"present.{i}.{side}" for i in range(LAYERS) for side in ("key", "value")}


class Writer:
    def __init__(self, family, dtype, seed):
        self.family = family
        self.dtype = dtype
        self.random = np.random.default_rng(seed)
        self.nodes = []
        self.constants = {}

    def constant(self, array):
        name = f"constant{len(self.constants)}"
        self.constants[name] = array
        return name

    def weights(self, *shape, mean=0):
        return self.constant((mean + self.random.standard_normal(shape) / np.sqrt(shape[0])).astype(self.dtype))

    def add(self, op, *inputs, outputs="{}", **attributes):
        """Gives the first output. In `outputs`, {} stands for a new name."""
        outputs = outputs.replace("{}", f"value{len(self.nodes)}")
        self.nodes.append(node(op, " ".join(inputs), outputs, **attributes))
        return outputs.split()[0]

    def linear(self, x, inputs, outputs, has_bias=False):
        y = self.add("MatMul", x, self.weights(inputs, outputs))
        return self.add("Add", y, self.weights(outputs)) if has_bias else y

    def norm(self, x, size):
        return self.add("SimplifiedLayerNormalization", x, self.weights(size, mean=1), axis=-1, epsilon=1e-5)

    def add_and_norm(self, residual, x):
        gamma = self.weights(HIDDEN, mean=1)
        op = "com.microsoft.SkipSimplifiedLayerNormalization"
        normalised = self.add(op, residual, x, gamma, outputs="{} - - {}.sum", epsilon=1e-5)
        return f"{normalised}.sum", normalised

    def angles(self, base):
        pairs = self.family.rotated // 2
        angles = np.outer(np.arange(CONTEXT), base ** -(np.arange(pairs) / pairs))
        return [np.cos(angles).astype(self.dtype), np.sin(angles).astype(self.dtype)]

    def tables(self, base, total):
        if not self.family.has_long_tables:
            return [self.constant(table) for table in self.angles(base)]

        def branch(name, tables):
            constants = {f"{name}.cos": tables[0], f"{name}.sin": tables[1]}
            copies = [node("Identity", each, f"{each}.copy") for each in constants]
            return graph(copies, {}, {f"{each}.copy": table for each, table in constants.items()}, constants)

        is_long = self.add("Greater", total, self.constant(np.array(SHORT_CONTEXT)))
        long, short = branch("long", self.angles(4 * base)), branch("short", self.angles(base))
        self.add("If", is_long, outputs="cos sin", then_branch=long, else_branch=short)
        return ["cos", "sin"]

    def projections(self, x):
        f = self.family
        widths = [heads * f.head_size for heads in (f.heads, f.kv_heads, f.kv_heads)]
        if not f.normalises_heads:
            return [self.linear(x, HIDDEN, sum(widths), f.has_bias), "-", "-"]
        qkv = [self.linear(x, HIDDEN, width) for width in widths]
        for i in (0, 1):
            heads = self.add("Reshape", qkv[i], self.constant(np.array([0, -1, f.head_size])))
            qkv[i] = self.add("Reshape", self.norm(heads, f.head_size), self.constant(np.array([0, -1, widths[i]])))
        return qkv

    def attention(self, x, layer, lengths, tables, slides):
        f = self.family
        is_local = f.has_window and layer == 0
        y = self.add(
            "com.microsoft.GroupQueryAttention",
            *self.projections(x),
            f"past_key_values.{layer}.key past_key_values.{layer}.value",
            *lengths,
            *tables,
            "- -",
            self.weights(f.heads, mean=1) if f.has_sinks else "-",
            outputs=f"{{}} present.{layer}.key present.{layer}.value",
            num_heads=f.heads,
            kv_num_heads=f.kv_heads,
            scale=f.head_size**-0.5,
            local_window_size=WINDOW if is_local else -1,
            softcap=f.softcap,
            do_rotary=1,
            rotary_interleaved=0,
            **({"sliding_window_cache": 1} if is_local and slides else {}),
        )
        return self.linear(y, f.heads * f.head_size, HIDDEN, f.has_bias)

    def gated(self, x):
        gate, up = (self.linear(x, HIDDEN, 2 * HIDDEN) for _ in range(2))
        return self.linear(self.add("Mul", self.add("Mul", gate, self.add("Sigmoid", gate)), up), 2 * HIDDEN, HIDDEN)


def language_model(family, dtype=np.float32, slides=False, seed=0):
    """The serialised model. It takes input_ids, attention_mask and the past, and gives logits and the present."""
    make = Writer(family, dtype, seed)
    one = make.constant(np.array([1]))
    last = make.add("Sub", make.add("ReduceSum", "attention_mask", one, keepdims=0), one)
    total = make.add("Gather", make.add("Shape", "attention_mask"), make.constant(np.array(1)), axis=0)
    lengths = [make.add("Cast", each, to=helper.np_dtype_to_tensor_dtype(np.dtype(np.int32))) for each in (last, total)]
    tables = [make.tables(10000.0, total)] * LAYERS
    if family.has_local_tables:
        tables[0] = make.tables(100.0, total)
    embeddings = make.constant(make.random.standard_normal((VOCABULARY, HIDDEN)).astype(dtype))
    residual = make.add("Gather", embeddings, "input_ids")
    x = make.norm(residual, HIDDEN)
    for layer in range(LAYERS):
        residual, x = make.add_and_norm(residual, make.attention(x, layer, lengths, tables[layer], slides))
        residual, x = make.add_and_norm(residual, make.gated(x))
    make.add("MatMul", x, make.weights(HIDDEN, VOCABULARY), outputs="logits")

    inputs = {
        "input_ids": (np.int64, ["batch_size", "sequence_length"]),
        "attention_mask": (np.int64, ["batch_size", "total_sequence_length"]),
    }
    outputs = {"logits": (dtype, ["batch_size", "sequence_length", VOCABULARY])}
    for past, present in cache_names().items():
        kind = "sliding_" if slides and ".0." in past else ""
        inputs[past] = (dtype, ["batch_size", family.kv_heads, f"{kind}past_sequence_length", family.head_size])
        outputs[present] = (dtype, ["batch_size", family.kv_heads, f"{kind}total_sequence_length", family.head_size])
    return model(make.nodes, inputs, outputs, make.constants)
