"""The operators that generate tokens around small decoders, whose logits depend on all their inputs."""

import fractile
import models
import numpy as np
import pytest
from models import graph, model, node, normal

VOCABULARY, HEADS, SIZE, END, PAD = 24, 2, 4, 3, 0
WIDTH = HEADS * SIZE
WEIGHTS = {
    "words": normal(VOCABULARY, WIDTH),
    "places": normal(40, WIDTH),
    "projection": normal(WIDTH, 3 * WIDTH) / 2,
    "zeros": np.zeros(3 * WIDTH, np.float32),
    "head": normal(WIDTH, VOCABULARY),
    "likely_end": np.float32(np.arange(VOCABULARY) == END) * 3,
    "by_heads": np.array([0, 0, HEADS, SIZE]),
}
LOGITS = {"logits": (np.float32, ["batch", "tokens", VOCABULARY])}
HEAD = [node("MatMul", "state head", "raw"), node("Add", "raw likely_end", "logits")]


def ids(*shape):
    return (np.int32, ["batch", *shape])


def caches(prefix, kind, length):
    return {f"{prefix}_{side}_{kind}_0": (np.float32, ["batch", HEADS, length, SIZE]) for side in ("key", "value")}


def used_by(nodes):
    return {name: value for name, value in WEIGHTS.items() if any(name in each.input for each in nodes)}


def subgraph(nodes, inputs, outputs):
    return graph(nodes, inputs, outputs, used_by(nodes))


def gpt():
    nodes = [
        node("Gather", "words input_ids", "w"),
        node("Gather", "places position_ids", "p"),
        node("Add", "w p", "x"),
        node(
            "com.microsoft.Attention",
            "x projection zeros attention_mask past_0",
            "a present_0",
            num_heads=HEADS,
            unidirectional=1,
        ),
        node("Add", "a x", "state"),
        *HEAD,
    ]
    inputs = {"input_ids": ids("tokens"), "position_ids": ids("tokens"), "attention_mask": ids("total")}
    past, present = ((np.float32, [2, "batch", HEADS, length, SIZE]) for length in ("held", "total"))
    return subgraph(nodes, inputs | {"past_0": past}, LOGITS | {"present_0": present})


def decoding(tokens, past, cross, mask="-", op="MultiHeadAttention", **settings):
    presents = "a present_key_self_0 present_value_self_0"
    crossed = f"a {cross}_key_cross_0 {cross}_value_cross_0 - {mask}"
    return [
        node("Gather", f"words {tokens}", "x"),
        node(f"com.microsoft.{op}", f"x x x {past}", presents, num_heads=HEADS, **settings),
        node("com.microsoft.MultiHeadAttention", crossed, "c", num_heads=HEADS),
        node("Sum", "x a c", "state"),
        *HEAD,
    ]


def encoding(first):
    return [
        first,
        node("Reshape", "encoder_hidden_states by_heads", "split"),
        node("Transpose", "split", "present_key_cross_0", perm=[0, 2, 1, 3]),
        node("Neg", "present_key_cross_0", "present_value_cross_0"),
    ]


def first_step(nodes, inputs):
    """An encoder that also decodes the prompt."""
    nodes = [*nodes, node("Reshape", "x by_heads", "parts")]
    nodes[5].output[1:] = []
    nodes += [node("Transpose", "parts", name, perm=[0, 2, 1, 3]) for name in caches("present", "self", 0)]
    outputs = LOGITS | {"encoder_hidden_states": (np.float32, ["batch", "source", WIDTH])}
    outputs |= caches("present", "self", "tokens") | caches("present", "cross", "source")
    return subgraph(nodes, inputs | {"decoder_input_ids": ids("tokens")}, outputs)


PAST = caches("past", "self", "held") | caches("past", "cross", "source")
SELF = "past_key_self_0 past_value_self_0"
STEP_OUTPUTS = LOGITS | caches("present", "self", "total")


def t5(encoder_decodes):
    mask = "encoder_attention_mask"
    nodes = encoding(node("Gather", "words encoder_input_ids", "encoder_hidden_states"))
    inputs = {"encoder_input_ids": ids("source"), mask: ids("source")}
    if encoder_decodes:
        encoder = first_step(nodes + decoding("decoder_input_ids", "", "present", mask), inputs)
    else:
        encoder = subgraph(nodes, inputs, caches("present", "cross", "source"))
    step = decoding("input_ids", f"- - - {SELF}", "past", mask)
    decoder = subgraph(step, {"input_ids": ids(1), mask: ids("source")} | PAST, STEP_OUTPUTS)
    return {"model_type": 1, "encoder": encoder, "decoder": decoder, "decoder_start_token_id": 1}


def whisper(shares_buffers):
    nodes = encoding(node("Tanh", "encoder_input_ids", "encoder_hidden_states"))
    features = {"encoder_input_ids": (np.float32, ["batch", "source", WIDTH])}
    encoder = first_step(nodes + decoding("decoder_input_ids", "", "present"), features)
    inputs = {"input_ids": ids(1)} | PAST
    step = decoding("input_ids", f"- - - {SELF}", "past")
    if shares_buffers:
        inputs |= {"past_sequence_length": (np.int32, [1]), "beam_width": (np.int32, [1])}
        inputs |= {"cache_indirection": ids("beams", "longest")}
        past = f"- - {SELF} past_sequence_length beam_width cache_indirection"
        step = decoding("input_ids", past, "past", op="DecoderMaskedMultiHeadAttention", past_present_share_buffer=1)
    tokens = {"decoder_start_token_id": 4, "translate_token_id": 5, "transcribe_token_id": 6, "start_of_lm_token_id": 7}
    tokens |= {"no_speech_token_id": 8, "no_timestamps_token_id": 9, "beginning_timestamp_token_id": 10}
    return {"model_type": 2, "encoder": encoder, "decoder": subgraph(step, inputs, STEP_OUTPUTS), **tokens}


ORDER = """input_ids max_length min_length num_beams num_return_sequences length_penalty repetition_penalty vocab_mask
prefix_vocab_mask attention_mask decoder_input_ids logits_processor cross_qk_heads extra_decoding_ids temperature"""
PROMPTS = np.int32([[5, 9, 2, 7], [PAD, PAD, 11, 4], [8, 8, 1, 20]])


def search(op, graphs, outputs="sequences sequences_scores", attributes=None, **given):
    given = {"input_ids": PROMPTS, "max_length": 14, "min_length": 1, "repetition_penalty": 1.0} | given
    order = ORDER.split()
    if op in ("GreedySearch", "Sampling"):
        order[10:], order[3:6], outputs = ["presence_mask", "seed"], [], "sequences"
    else:
        given = {"num_beams": 3, "num_return_sequences": 2, "length_penalty": 1.0} | given
    feeds = {
        name: np.array(x, np.float32 if np.asarray(x).dtype.kind == "f" else np.int32, ndmin=1)
        for name, x in given.items()
    }
    inputs = " ".join(name if name in feeds else "-" for name in order).rstrip(" -")
    settings = {"eos_token_id": END, "pad_token_id": PAD, "name": "search"} | graphs | (attributes or {})
    return model(
        [node(f"com.microsoft.{op}", inputs, outputs, **settings)], feeds, outputs.replace("-", ""), opset=17
    ), feeds


GPT = {"decoder": gpt()}
SPEECH = {"input_ids": normal(2, 5, WIDTH), "decoder_input_ids": [[4, 6], [4, 5]]}
SOME_TOKENS = np.arange(VOCABULARY) % 5 != 1
SEARCHES = {
    "greedy": search("GreedySearch", GPT),
    "greedy with rules": search(
        "GreedySearch",
        GPT,
        attributes={"no_repeat_ngram_size": 2},
        min_length=9,
        repetition_penalty=1.5,
        vocab_mask=SOME_TOKENS,
    ),
    "beams": search("BeamSearch", GPT),
    "one beam": search("BeamSearch", GPT, num_beams=1, num_return_sequences=1),
    "early stop": search("BeamSearch", GPT, attributes={"early_stopping": 1}, length_penalty=2.0),
    "no length penalty": search("BeamSearch", GPT, length_penalty=0.0, num_beams=5),
    "beams with rules": search(
        "BeamSearch",
        GPT | {"init_decoder": gpt()},
        attributes={"no_repeat_ngram_size": 2},
        min_length=9,
        repetition_penalty=1.3,
        prefix_vocab_mask=[SOME_TOKENS, ~SOME_TOKENS, SOME_TOKENS],
        attention_mask=PROMPTS > 2,
    ),
    "all scores": search("BeamSearch", GPT, "sequences sequences_scores scores", input_ids=PROMPTS[:1], max_length=7),
    "t5": search("BeamSearch", t5(encoder_decodes=False)),
    "t5 whose encoder decodes": search("BeamSearch", t5(encoder_decodes=True), attributes={"early_stopping": 1}),
    "whisper": search("WhisperBeamSearch", whisper(shares_buffers=False), **SPEECH, temperature=0.7),
    "whisper with timestamps": search("WhisperBeamSearch", whisper(shares_buffers=False), **SPEECH, logits_processor=1),
}


@pytest.mark.parametrize("name", SEARCHES)
def test_matches_onnxruntime(name):
    expected = models.run_onnxruntime(*SEARCHES[name])
    if name.startswith("greedy"):
        # Once every sample has ended, ONNX Runtime leaves the rest of its output unwritten.
        tokens = expected["sequences"]
        tokens[:, np.logical_or.accumulate((tokens == PAD).all(0))] = PAD
    models.check(*SEARCHES[name], expected)


@pytest.mark.parametrize(
    "attributes",
    [
        {"top_p": 1.0},
        {"top_p": 0.8, "temperature": 3.0},
        {"top_p": 0.6, "temperature": 5.0, "custom": 1},
        {"min_tokens_to_keep": 3},
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", [1, 3])
def test_a_seed_samples_what_it_does_in_onnxruntime(attributes, rows):
    serialised, feeds = search("Sampling", GPT, attributes=attributes, input_ids=PROMPTS[:rows], min_length=14, seed=0)
    session, texts = fractile.Session(serialised), set()
    for seed in range(1, 60_000, 10_000):
        feeds["seed"] = np.int32([seed])
        tokens = session.run(feeds)["sequences"]
        np.testing.assert_array_equal(tokens, models.run_onnxruntime(serialised, feeds)["sequences"])
        texts.add(tokens.tobytes())
    assert len(texts) > 1


def test_a_sample_does_not_depend_on_the_others():
    """In a batch, ONNX Runtime decides whether a sample can still improve from the scores of another one."""

    def case(rows):
        return search("BeamSearch", t5(encoder_decodes=True), input_ids=rows, attention_mask=rows > 2)

    alone = [models.run_onnxruntime(*case(row[None])) for row in PROMPTS]
    models.check(*case(PROMPTS), {name: np.concatenate([each[name] for each in alone]) for name in alone[0]})


def test_caches_of_fixed_size():
    growing, fixed = (search("WhisperBeamSearch", whisper(shares), **SPEECH) for shares in (False, True))
    models.check(*fixed, models.run_onnxruntime(*growing))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (search("BeamSearch", GPT, max_length=4), "max_length must be from 5"),
        (search("BeamSearch", GPT, num_beams=0), "num_beams must be from 1"),
        (search("BeamSearch", GPT, num_return_sequences=4), "num_return_sequences must be from 1 to 3"),
        (search("BeamSearch", GPT, repetition_penalty=0.0), "repetition_penalty must be positive"),
        (search("BeamSearch", GPT, vocab_mask=[1, 0]), "vocab_mask and the vocabulary"),
        (search("BeamSearch", GPT, input_ids=PROMPTS[0]), "input_ids must be a matrix"),
        (search("BeamSearch", GPT, attributes={"vocab_size": 25}), "vocabulary of 25"),
        (search("BeamSearch", GPT, attributes={"model_type": 1}), '"encoder" is missing'),
        (search("BeamSearch", t5(encoder_decodes=False) | {"model_type": 0}), "not those of a model of type 0"),
        (search("BeamSearch", t5(encoder_decodes=False) | {"encoder": gpt()}), "has 4 inputs, but is given 3"),
        (
            search("WhisperBeamSearch", whisper(shares_buffers=False), input_ids=normal(1, 5, 7)),
            r"is given f32\[1,5,7\]",
        ),
        (search("WhisperBeamSearch", whisper(shares_buffers=False), "sequences - - cross_qk", **SPEECH), "output 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused(case, message):
    with pytest.raises(fractile.Error, match=message) as error:
        fractile.Session(case[0]).run(case[1])
    assert '"search"' in str(error.value)
