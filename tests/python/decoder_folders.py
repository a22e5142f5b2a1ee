"""Folders of small random decoders in each form that exporters write, and a plain loop over ONNX Runtime."""

import dataclasses
import functools
import json

import numpy as np
import onnxruntime
from models import graph, model, node
from onnx import TensorProto
from tokenizers import Tokenizer

LAYERS, HEADS, HEAD_SIZE = 2, 2, 16
# The bytes, and then two special tokens.
VOCABULARY, START, END = 258, 256, 257
CONTEXT = 700
CACHES = [(f"past_key_values.{i}.{side}", f"present.{i}.{side}") for i in range(LAYERS) for side in ("key", "value")]
TEMPLATE = (
    "{% for message in messages %}{{ bos_token + message.role + ':' + message.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token }}assistant:{% endif %}"
)


@dataclasses.dataclass(frozen=True)
class Form:
    attention: str  # "group", "concat", "opset23" or "scatter".
    logits: str = "all"  # Or pruned by "gather", "slice" or "input"; or "hidden", which is past finding.
    is_merged: bool = False
    has_positions: bool = True
    cache_dtype: type = np.float32
    mask_length: str = "total_sequence_length"
    softcap: bool = False
    heads: int = HEADS
    is_tied: bool = False  # The table of embeddings is the transpose of the last product's weights.


FORMS = {
    "genai": Form("group", has_positions=False),
    "genai-pruned": Form("group", "gather", has_positions=False, softcap=True),
    "optimum": Form("concat", mask_length="past_sequence_length + sequence_length"),
    "optimum-merged": Form("concat", is_merged=True),
    "optimum-old": Form("concat", "slice", has_positions=False, mask_length="sequence_length"),
    "transformers.js": Form("concat", "input"),
    "half-cache": Form("concat", "input", cache_dtype=np.float16),
    "opset23": Form("opset23"),
    "opset24": Form("scatter"),
    "unusual-head": Form("concat", "hidden"),
}


class Writer:
    """Writes one pass of a decoder. Writers with one seed have the same weights."""

    def __init__(self, form, prefix="", has_past=True, is_causal=True):
        self.form, self.prefix, self.has_past, self.is_causal = form, prefix, has_past, is_causal
        self.random = np.random.default_rng(5)
        self.nodes, self.constants = [], {}
        self.hidden = form.heads * HEAD_SIZE

    def constant(self, value, dtype=None):
        name = f"{self.prefix}constant{len(self.constants)}"
        self.constants[name] = np.asarray(value, dtype)
        return name

    def weights(self, rows, columns, scale=None):
        return self.constant(self.random.standard_normal((rows, columns)) * (scale or rows**-0.5), np.float32)

    def add(self, op, *inputs, outputs="{}", **attributes):
        outputs = outputs.replace("{}", f"{self.prefix}value{len(self.nodes)}")
        self.nodes.append(node(op, " ".join(inputs), outputs, **attributes))
        return outputs.split()[0]

    def extent(self, value, axis):
        return self.add("Gather", self.add("Shape", value), self.constant(axis))

    def linear(self, x):
        return self.add("MatMul", x, self.weights(self.hidden, self.hidden))

    def norm(self, x):
        return self.add("LayerNormalization", x, self.constant(np.ones(self.hidden, np.float32)))

    def heads(self, x):
        split = self.add("Reshape", x, self.constant([0, 0, self.form.heads, HEAD_SIZE]))
        return self.add("Transpose", split, perm=[0, 2, 1, 3])

    def places(self):
        """Where the new tokens stand in the cache."""
        past = self.extent(CACHES[0][0], 2) if self.has_past else self.constant(0)
        return self.add("Range", past, self.add("Add", past, self.extent("input_ids", 1)), self.constant(1))

    def visible(self):
        shown = self.add("Cast", self.add("Unsqueeze", "attention_mask", self.constant([1, 2])), to=TensorProto.BOOL)
        if not self.is_causal:
            return shown
        keys = self.add("Range", self.constant(0), self.extent("attention_mask", 1), self.constant(1))
        if self.form.attention == "scatter":
            queries = self.add("Unsqueeze", "position_ids", self.constant([1, 3]))
        else:
            queries = self.add("Unsqueeze", self.places(), self.constant([1]))
        return self.add("And", shown, self.add("LessOrEqual", keys, queries))

    def group_attention(self, qkv, pasts, presents):
        one = self.constant([1])
        last = self.add("Sub", self.add("ReduceSum", "attention_mask", one, keepdims=0), one)
        lengths = [self.add("Cast", each, to=TensorProto.INT32) for each in (last, self.extent("attention_mask", 1))]
        angles = np.outer(np.arange(CONTEXT), 100.0 ** -np.linspace(0, 1, HEAD_SIZE // 2))
        tables = [self.constant(function(angles), np.float32) for function in (np.cos, np.sin)]
        attributes = {"num_heads": self.form.heads, "kv_num_heads": self.form.heads, "do_rotary": 1}
        outputs = " ".join(["{}", *presents])
        return self.add(
            "com.microsoft.GroupQueryAttention", *qkv, *pasts, *lengths, *tables, outputs=outputs, **attributes
        )

    def joined(self, past, new, present):
        if self.form.attention == "scatter":
            return self.add("TensorScatter", past, new, "write_indices", outputs=present, axis=2)
        is_half = self.form.cache_dtype == np.float16
        new = self.add("Cast", new, to=TensorProto.FLOAT16) if is_half else new
        whole = self.add("Concat", *([past, new] if self.has_past else [new]), outputs=present, axis=2)
        return self.add("Cast", whole, to=TensorProto.FLOAT) if is_half else whole

    def attention(self, x, layer):
        pasts, presents = zip(*CACHES[2 * layer : 2 * layer + 2], strict=True)
        presents = [self.prefix + name for name in presents]
        qkv = [self.linear(x) for _ in range(3)]
        if self.form.attention == "group":
            return self.group_attention(qkv, pasts, presents)
        query, *new = map(self.heads, qkv)
        if self.form.attention == "opset23":
            y = self.add("Attention", query, *new, self.visible(), *pasts, outputs=" ".join(["{}", *presents]))
        else:
            key, value = map(self.joined, pasts, new, presents)
            if self.form.attention == "scatter":
                y = self.add("Attention", query, key, value, self.visible())
            else:
                scores = self.add("MatMul", query, self.add("Transpose", key, perm=[0, 1, 3, 2]))
                bias = self.add("Where", self.visible(), self.constant(0, np.float32), self.constant(-1e30, np.float32))
                y = self.add("MatMul", self.add("Softmax", self.add("Add", scores, bias)), value)
        return self.add("Reshape", self.add("Transpose", y, perm=[0, 2, 1, 3]), self.constant([0, 0, self.hidden]))

    def head(self, x, weights):
        form, one, weights = self.form, self.constant([1]), weights or self.weights(self.hidden, VOCABULARY, 0.4)
        if form.logits == "gather":
            x = self.add("Unsqueeze", self.add("Gather", x, self.constant(-1), axis=1), one)
        elif form.logits in ("slice", "input"):
            kept = self.add("Unsqueeze", "num_logits_to_keep", self.constant([0])) if form.logits == "input" else one
            x = self.add("Slice", x, self.add("Neg", kept), self.constant([2**62]), one)
        y = self.add("MatMul", self.norm(x), weights)
        if form.logits == "hidden":
            y = self.add("Add", y, self.add("Tanh", y))
        if form.softcap:
            cap = self.constant(20, np.float32)
            y = self.add("Mul", self.add("Tanh", self.add("Div", y, cap)), cap)
        self.add("Identity", y, outputs=f"{self.prefix}logits")

    def write(self):
        tied = self.weights(self.hidden, VOCABULARY) if self.form.is_tied else None
        table = self.add("Transpose", tied) if tied else self.weights(VOCABULARY, self.hidden, 1)
        x = self.add("Gather", table, "input_ids")
        if self.form.attention != "group":
            positions = "position_ids" if self.form.has_positions else self.places()
            x = self.add("Add", x, self.add("Gather", self.weights(CONTEXT, self.hidden, 0.3), positions))
        for layer in range(LAYERS):
            x = self.add("Add", x, self.linear(self.attention(self.norm(x), layer)))
            x = self.add("Add", x, self.linear(self.add("Tanh", self.linear(self.norm(x)))))
        self.head(x, tied)
        return self


@functools.cache
def decoder(form):
    tokens = (np.int64, ["batch_size", "sequence_length"])
    inputs = {"input_ids": tokens, "attention_mask": (np.int64, ["batch_size", form.mask_length])}
    inputs |= {"position_ids": tokens} if form.has_positions else {}
    inputs |= {"num_logits_to_keep": (np.int64, [])} if form.logits == "input" else {}
    inputs |= {"write_indices": (np.int64, ["batch_size"])} if form.attention == "scatter" else {}
    head_size = "kv_cache_dim" if form.attention == "group" else HEAD_SIZE
    shape = ["batch_size", form.heads, "past_sequence_length", head_size]
    inputs |= {past: (form.cache_dtype, shape) for past, _ in CACHES}
    outputs = ["logits", *(present for _, present in CACHES)]
    if not form.is_merged:
        written = Writer(form).write()
        opset = {"opset23": 23, "scatter": 24}.get(form.attention, 21)
        return model(written.nodes, inputs, " ".join(outputs), written.constants, opset)
    # As in Optimum's, the branch with a past was traced on one token, and is not causal.
    writers = {"then": Writer(form, "then.", is_causal=False), "else": Writer(form, "else.", has_past=False)}
    branches = {
        f"{name}_branch": graph(each.write().nodes, {}, " ".join(f"{name}.{out}" for out in outputs), each.constants)
        for name, each in writers.items()
    }
    choice = node("If", "use_cache_branch", " ".join(outputs), **branches)
    return model([choice], inputs | {"use_cache_branch": (np.bool_, [1])}, " ".join(outputs))


def write_wide_folder(folder, name="genai", is_tied=True):
    """Its weights are large enough to be worth narrowing, and its table of embeddings too."""
    return write_folder(folder, name, decoder(dataclasses.replace(FORMS[name], heads=16, is_tied=is_tied)))


def write_tokenizer(folder, template=TEMPLATE):
    """Each byte is a token, so most characters take several."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    spare = iter(range(256, 512))
    vocabulary = {chr(byte if byte in shown else next(spare)): byte for byte in range(256)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    description = {
        "version": "1.0",
        "added_tokens": [
            {"id": token, "content": content, "special": True, **flags}
            for token, content in ((START, "<s>"), (END, "</s>"))
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    Tokenizer.from_str(json.dumps(description)).save(str(folder / "tokenizer.json"))
    settings = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def write_folder(folder, name="genai", serialised=None, **generation):
    form = FORMS[name]
    path = folder / ("onnx/model_q4.onnx" if form.logits == "input" else "model.onnx")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(serialised or decoder(form))
    if form.attention == "group":
        about = {"context_length": CONTEXT, "eos_token_id": END}
        about["decoder"] = {"filename": "model.onnx", "head_size": HEAD_SIZE}
        (folder / "genai_config.json").write_text(json.dumps({"model": about, "search": generation}))
    else:
        (folder / "config.json").write_text(json.dumps({"max_position_embeddings": CONTEXT, "eos_token_id": 0}))
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [END], **generation}))
    write_tokenizer(folder)
    return folder


class PlainLoop:
    """Gives ONNX Runtime a whole prompt, and then one token at a time."""

    def __init__(self, serialised):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.session = onnxruntime.InferenceSession(serialised, options, providers=["CPUExecutionProvider"])
        self.inputs = {each.name: each for each in self.session.get_inputs()}

    def start(self):
        self.length, self.cache = 0, {}
        for past, _ in CACHES:
            _, heads, _, size = self.inputs[past].shape
            shape = (1, heads, CONTEXT * ("write_indices" in self.inputs), size if isinstance(size, int) else HEAD_SIZE)
            self.cache[past] = np.zeros(shape, np.float16 if "16" in self.inputs[past].type else np.float32)

    def read(self, tokens):
        """The logits of the last."""
        start, self.length = self.length, self.length + len(tokens)
        width = CONTEXT if "write_indices" in self.inputs else self.length
        feeds = self.cache | {
            "input_ids": np.array([tokens]),
            "attention_mask": (np.arange(width)[None] < self.length).astype(np.int64),
            "position_ids": np.arange(start, self.length)[None],
            "write_indices": np.array([start]),
            "use_cache_branch": np.array([start > 0]),
            "num_logits_to_keep": np.array(1),
        }
        logits, *presents = self.session.run(
            ["logits", *(present for _, present in CACHES)], {name: feeds[name] for name in self.inputs}
        )
        self.cache = {past: present for (past, _), present in zip(CACHES, presents, strict=True)}
        return logits[0, -1]

    def logits(self, tokens):
        self.start()
        return np.array([self.read([token]) for token in tokens])

    def greedy(self, prompt, count, penalty=1):
        self.start()
        text = list(prompt)
        for _ in range(count):
            logits = self.read(text[self.length :])
            seen = np.unique(text)
            logits[seen] = np.where(logits[seen] > 0, logits[seen] / penalty, logits[seen] * penalty)
            text.append(int(logits.argmax()))
        return text[len(prompt) :]


def scripted_decoder(logits):
    """Its logits at position i are row i of `logits`, or the last row."""
    nodes = [
        node("Min", "position_ids last", "rows"),
        node("Gather", "table rows", "logits"),
        node("Cast", "input_ids", "numbers", to=TensorProto.FLOAT),
        node("Unsqueeze", "numbers axes", "keys"),
        node("Concat", "past.0 keys", "present.0", axis=2),
    ]
    tokens = (np.int64, ["batch", "length"])
    inputs = {"input_ids": tokens, "position_ids": tokens, "past.0": (np.float32, ["batch", 1, "past", 1])}
    constants = {"table": np.asarray(logits, np.float32), "last": len(logits) - 1, "axes": [1, 3]}
    return model(nodes, inputs, "logits present.0", constants)


def reciting_decoder(prompt_length, answer):
    """After a prompt of that length it gives the tokens of `answer`, and then END."""
    return scripted_decoder(np.eye(VOCABULARY)[[0] * (prompt_length - 1) + [*answer, END]])
