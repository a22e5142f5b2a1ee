"""Generator on token ids, against a plain loop over ONNX Runtime."""

import json
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import fractile
import language_models
import numpy as np
import pytest
from decoder_folders import (
    CONTEXT,
    END,
    FORMS,
    VOCABULARY,
    PlainLoop,
    decoder,
    reciting_decoder,
    scripted_decoder,
    write_folder,
)
from models import assert_close, model, node
from onnxruntime.quantization import quantize_dynamic

EXACT = [name for name in FORMS if name != "half-cache"]
BOTH_CACHES = ["genai-pruned", "optimum"]


def prompt(length, seed=0):
    return np.random.default_rng([length, seed]).integers(0, 256, length).tolist()


def greedy(generator, tokens, count, **options):
    return list(generator.generate(tokens, max_tokens=count, temperature=0, stop=[], **options))


@pytest.fixture
def opened(tmp_path):
    def open_form(name, **options):
        return fractile.Generator(write_folder(tmp_path, name), threads=2, **options), PlainLoop(decoder(FORMS[name]))

    return open_form


@pytest.mark.parametrize("name", EXACT)
def test_greedy_tokens_are_those_of_onnxruntime(opened, name):
    generator, loop = opened(name)
    for length, count in ((1, 20), (9, 300), (257, 5), (600, 10)):
        expected = loop.greedy(prompt(length), count)
        assert greedy(generator, prompt(length), count, draft=False) == expected
        assert greedy(generator, prompt(length), count) == expected
    assert len(set(loop.greedy(prompt(9), 300))) > 10


@pytest.mark.parametrize("name", FORMS)
def test_logits_have_a_row_for_each_token(opened, name):
    generator, loop = opened(name)
    for length in (1, 150):
        error = 2e-3 if name == "half-cache" else 1e-5
        assert_close(generator.logits(prompt(length)), loop.logits(prompt(length)), error)
    assert generator.runs <= 4


@pytest.mark.parametrize("name", EXACT)
def test_each_prompt_of_a_batch_gives_what_it_gives_alone(opened, name):
    generator, loop = opened(name)
    prompts = [prompt(length) for length in (5, 1, 40, 17, 270, 2)]
    whole = [loop.greedy(each, 24) for each in prompts]
    assert generator.generate_batch(prompts, max_tokens=24, temperature=0, stop=[]) == whole
    if name != "optimum-old":  # Without positions, rows cannot be padded.
        assert generator.runs <= len(prompts) + 24
    stop = [whole[0][3], whole[2][11], whole[5][0]]
    cut = [each[: min([each.index(token) for token in stop if token in each], default=24)] for each in whole]
    assert generator.generate_batch(prompts, max_tokens=24, temperature=0, stop=stop) == cut


@pytest.mark.parametrize("name", BOTH_CACHES)
def test_a_batch_of_any_size_samples_alike_and_fills_the_context(opened, name):
    generator, _ = opened(name, max_length=40)
    prompts = [prompt(1 + 2 * i) for i in range(19)]
    options = {"temperature": 0.8, "top_k": 5, "seed": 3, "stop": []}
    answers = generator.generate_batch(prompts, **options)
    assert answers == [list(generator.generate(each, **options)) for each in prompts]
    assert {len(each) + len(answer) for each, answer in zip(prompts, answers, strict=True)} == {40}
    assert generator.generate_batch([]) == []
    assert generator.generate_batch(prompts[:2], max_tokens=0) == [[], []]


@pytest.mark.parametrize("name", EXACT)
def test_a_shared_start_is_read_once(opened, name):
    generator, loop = opened(name)
    first = prompt(200)
    answer = greedy(generator, first, 10, draft=False)
    # At least nine tokens are read, except by a merged decoder, which adds them singly.
    for second, unread in (
        (first + answer + prompt(12), 13),
        (first[:190] + prompt(9), 9),
        (first[:100], 1 if FORMS[name].is_merged else 9),
    ):
        before = generator.tokens_read
        assert greedy(generator, second, 90, draft=False) == loop.greedy(second, 90)
        assert generator.tokens_read - before == unread + 89


def test_drafts_save_runs_on_repeated_text_and_cost_little_on_other_text(tmp_path):
    passage = prompt(100)
    generator = fractile.Generator(write_folder(tmp_path, "optimum", reciting_decoder(100, passage)))
    assert list(generator.generate(passage)) == passage
    assert generator.runs < 25

    # Each three tokens have been seen before, but the token after them never follows them again.
    misleading = [token for i in range(150) for token in (1, 2, 3, 4 + i)]
    generator = fractile.Generator(write_folder(tmp_path, "optimum", reciting_decoder(1, misleading)))
    assert list(generator.generate([0])) == misleading
    assert generator.tokens_read < 1.1 * len(misleading)


def test_drafts_do_not_change_samples(opened):
    generator, _ = opened("genai")
    options = {"max_tokens": 400, "temperature": 0.2, "seed": 1, "stop": []}
    plain = list(generator.generate(prompt(3) * 20, draft=False, **options))
    before = generator.tokens_read
    assert list(generator.generate(prompt(3) * 20, **options)) == plain
    assert generator.tokens_read - before > 400


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(1, 0, 1), (0.6, 0, 1), (1.5, 7, 1), (1, 0, 0.7), (2, 40, 0.5), (1, 0, 0)]
)
def test_samples_follow_the_distribution(tmp_path, temperature, top_k, top_p):
    logits = np.random.default_rng(2).standard_normal(1000).astype(np.float32) * 2.5
    logits[::9] = -np.inf
    order = np.argsort(-logits)[: top_k or None]
    weights = np.exp(logits[order].astype(np.float64) / temperature)
    kept = np.searchsorted(np.cumsum(weights) / weights.sum(), top_p) + 1
    expected = np.zeros(1000)
    expected[order[:kept]] = weights[:kept] / weights[:kept].sum()

    generator = fractile.Generator(write_folder(tmp_path, "optimum", scripted_decoder([logits])))
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "stop": [], "max_tokens": 500}
    drawn = np.concatenate([list(generator.generate([0], seed=seed, **options)) for seed in range(16)])
    counts, means = np.bincount(drawn, minlength=1000), expected * len(drawn)
    assert not counts[expected == 0].any()
    assert counts[means > 15].all()
    assert np.all(np.abs(counts - means) <= 4.5 * np.sqrt(means) + 3)


def test_seeds_decide_samples(opened):
    def sample(generator, **options):
        return list(generator.generate(prompt(4), max_tokens=30, temperature=1, stop=[], **options))

    (generator, _), (seeded, _) = opened("genai"), opened("genai", seed=8)
    assert sample(generator, seed=8) == sample(generator, seed=8) == sample(seeded)
    assert sample(generator, seed=8) != sample(seeded, seed=9)
    assert sample(generator) != sample(generator)


def test_the_repetition_penalty_counts_the_prompt_and_the_answer(opened):
    generator, loop = opened("genai")
    expected = loop.greedy(prompt(30), 80, penalty=1.6)
    assert greedy(generator, prompt(30), 80, repetition_penalty=1.6) == expected != loop.greedy(prompt(30), 80)


@pytest.mark.parametrize("name", BOTH_CACHES)
def test_the_folder_gives_settings_unless_a_temperature_is_given(tmp_path, name):
    settings = {"temperature": 1.4, "top_k": 4, "repetition_penalty": 1.2}
    generator = fractile.Generator(write_folder(tmp_path, name, do_sample=True, **settings))
    common = {"max_tokens": 40, "seed": 1, "stop": []}
    assert list(generator.generate([1], **common)) == list(generator.generate([1], **common, **settings))
    expected = PlainLoop(decoder(FORMS[name])).greedy([1], 40)
    assert greedy(generator, [1], 40) == expected
    assert list(fractile.Generator(write_folder(tmp_path, name, top_k=50)).generate([1], **common)) == expected


def test_each_end_is_told(tmp_path):
    generator = fractile.Generator(write_folder(tmp_path, "optimum", reciting_decoder(1, [7, 8, 9])), max_length=7)
    assert generator.end_tokens == [END]
    for options, tokens, end in (
        ({}, [7, 8, 9], "stop"),
        ({"stop": {8}}, [7], "stop"),
        ({"max_tokens": 2}, [7, 8], "max_tokens"),
        ({"max_tokens": 0}, [], "max_tokens"),
        ({"stop": [], "max_tokens": 2**62}, [7, 8, 9, END, END, END], "max_length"),
    ):
        generation = generator.generate(np.array([0], np.int32), **options)
        assert (list(generation), generation.end) == (tokens, end)


@pytest.mark.parametrize("name", BOTH_CACHES)
def test_iterators_and_threads_do_not_disturb_each_other(opened, name):
    generator, loop = opened(name)
    prompts = [prompt(20) + prompt(3, seed) for seed in range(4)]
    expected = [loop.greedy(each, 40) for each in prompts]
    abandoned = generator.generate(prompts[0], stop=[])
    assert list(islice(abandoned, 5)) == expected[0][:5]
    in_turn = zip(*(generator.generate(each, max_tokens=40, stop=[]) for each in prompts), strict=True)
    assert [list(tokens) for tokens in zip(*in_turn, strict=True)] == expected
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda each: greedy(generator, each, 40), prompts * 3)) == expected * 3
        shared = generator.generate(prompts[1], max_tokens=40, stop=[])
        assert sorted(sum(pool.map(list, [shared] * 4), [])) == sorted(expected[1])  # noqa: RUF017
    generator = None
    assert list(islice(abandoned, 35)) == expected[0][5:]


def test_a_closed_iterator_leaves_its_cache(opened):
    generator, _ = opened("genai")
    generation = generator.generate(prompt(100))
    next(generation)
    generation.close()
    assert (list(generation), generation.end) == ([], None)
    next(generator.generate(prompt(100)))
    assert generator.tokens_read == 100 + 9


@pytest.mark.parametrize("name", BOTH_CACHES)
def test_an_interrupt_leaves_the_generator_usable(opened, name):
    generator, loop = opened(name)

    def interrupt_once_running():
        while generator.runs < 3:
            pass
        os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt_once_running).start()
        generator.generate_batch([prompt(300)] * 5000, stop=[])
    assert generator.runs < 100_000
    assert greedy(generator, prompt(300), 10) == loop.greedy(prompt(300), 10)


@pytest.mark.parametrize(
    ("tokens", "options", "message"),
    [
        ([], {}, "the prompt is empty"),
        ([1] * CONTEXT, {}, f"has {CONTEXT} tokens, but the context holds {CONTEXT}"),
        ([1, VOCABULARY], {}, f"token {VOCABULARY} is not in the vocabulary"),
        ([-1], {}, "token -1 is not in the vocabulary"),
        ([2**70], {}, "not in the vocabulary"),
        ([[1, 2]], {}, "flat sequence of token ids"),
        ([1.5], {}, "flat sequence of token ids"),
        ([1], {"max_tokens": -1}, "max_tokens must be 0 or more"),
        ([1], {"temperature": float("nan")}, "temperature must be 0 or more"),
        ([1], {"top_p": 90}, "top_p must be from 0 to 1"),
        ([1], {"top_k": "many"}, "top_k cannot be 'many'"),
        ([1], {"repetition_penalty": 0}, "repetition_penalty must be more than 0"),
        ([1], {"stop": ["."]}, "stop must be a flat sequence of token ids"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(opened, tokens, options, message):
    generator, _ = opened("genai")
    with pytest.raises(fractile.Error, match=message):
        generator.generate(tokens, **options)
    with pytest.raises(fractile.Error, match=message):
        generator.generate_batch([[1], tokens], **options)


def test_logits_that_are_not_numbers_are_an_error(tmp_path):
    generator = fractile.Generator(write_folder(tmp_path, "optimum", scripted_decoder([[0, np.nan, 1]])))
    with pytest.raises(fractile.Error, match="logits that are not numbers"):
        next(generator.generate([0], temperature=1))


def test_a_folder_of_several_models(tmp_path):
    write_folder(tmp_path, "transformers.js")
    q4 = tmp_path / "onnx/model_q4.onnx"
    assert fractile.Generator(tmp_path).model_path == q4
    (tmp_path / "onnx/model_fp16.onnx").write_bytes(q4.read_bytes())
    with pytest.raises(fractile.Error, match=r"name one of them: onnx/model_fp16\.onnx, onnx/model_q4\.onnx"):
        fractile.Generator(tmp_path)
    named = fractile.Generator(q4, map_weights=True)
    assert (named.folder, named.max_length, named.end_tokens) == (tmp_path, CONTEXT, [END])
    (tmp_path / "onnx/model.onnx").write_bytes(q4.read_bytes())
    for path in (tmp_path, f"{tmp_path}/", tmp_path / "onnx", tmp_path / "config.json"):
        assert fractile.Generator(path).model_path == tmp_path / "onnx/model.onnx"


def test_a_genai_configuration_may_name_the_file_and_its_tensors(tmp_path):
    write_folder(tmp_path)
    (tmp_path / "other.onnx").write_bytes(decoder(FORMS["genai"]).replace(b"input_ids", b"token_ids"))
    about = {"decoder": {"filename": "other.onnx", "head_size": 16, "inputs": {"input_ids": "token_ids"}}}
    (tmp_path / "genai_config.json").write_text("\ufeff" + json.dumps({"model": about}))
    assert greedy(fractile.Generator(tmp_path), [1], 9) == PlainLoop(decoder(FORMS["genai"])).greedy([1], 9)


ENCODER = model([node("Cast", "input_ids", "logits", to=1)], {"input_ids": (np.int64, ["b", "n"])}, "logits")
CLASSIFIER = model([node("Relu", "pixels", "logits")], {"pixels": (np.float32, [1, 3])}, "logits")


@pytest.mark.parametrize(
    ("file", "contents", "message"),
    [
        ("model.onnx", None, r"holds no \.onnx file"),
        ("model.onnx", decoder(FORMS["optimum"])[:5000], r"model\.onnx: "),
        ("model.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"),
        ("model.onnx", ENCODER, "not a decoder.*takes no cache"),
        ("model.onnx", CLASSIFIER, 'not a decoder.*no input "input_ids"'),
        ("config.json", b'{"a": ', r"config\.json: it is damaged"),
        ("config.json", b"[]", r"config\.json: it does not hold a JSON object"),
        ("config.json", b'{"n_positions": "9"}', r'config\.json: "n_positions" must be a whole number'),
        ("generation_config.json", b'{"eos_token_id": "</s>"}', r"generation_config\.json: it is damaged"),
        ("genai_config.json", b'{"model": {"decoder": {"filename": "gone.onnx"}}}', r"gone\.onnx: cannot open"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_folder_is_named(tmp_path, file, contents, message):
    path = write_folder(tmp_path, "optimum") / file
    path.unlink() if contents is None else path.write_bytes(contents)
    with pytest.raises(fractile.Error, match=message):
        fractile.Generator(tmp_path)


def test_a_missing_folder_and_a_length_past_the_context(tmp_path):
    with pytest.raises(fractile.Error, match="nowhere: there is no such folder or file"):
        fractile.Generator(tmp_path / "nowhere")
    with pytest.raises(fractile.Error, match=f"max_length is 701, but the model's context holds {CONTEXT}"):
        fractile.Generator(write_folder(tmp_path), max_length=701)


@pytest.mark.parametrize("family", language_models.FAMILIES)
def test_each_family_of_the_genai_builder(tmp_path, family):
    """The prompts lie on both sides of Phi-3's short context and of the windows."""
    described = language_models.FAMILIES[family]
    loop = PlainLoop(language_models.language_model(described))
    write_folder(tmp_path, "genai", language_models.language_model(described, slides=described.has_window))
    generator = fractile.Generator(tmp_path, max_length=language_models.CONTEXT)
    prompts = [([3, 1, 4] * 40)[:length] for length in (8, 100, 7, 13, 12)]
    expected = [loop.greedy(each, 30) for each in prompts]
    assert [greedy(generator, each, 30) for each in prompts] == expected
    assert generator.generate_batch(prompts, max_tokens=30, stop=[]) == expected
    before = generator.runs
    assert generator.generate_batch(prompts[:3:2], max_tokens=5, stop=[]) == [each[:5] for each in expected[:3:2]]
    assert generator.runs - before == 2 + 4
    loop.start()
    assert_close(generator.logits(prompts[1])[-1], loop.read(prompts[1]))


@pytest.mark.parametrize("name", ["genai", "opset24", "optimum", "transformers.js", "half-cache", "opset23"])
def test_a_decoded_token_binds_nothing(tmp_path, build_folder, name):
    """Binding takes hundreds of allocations. A cache that grows needs only two small inputs of a new shape."""
    words = [build_folder / "tests/count_allocations", "generate", write_folder(tmp_path, name)]
    counts = np.array(subprocess.check_output(words).split(), int)
    usual, ranges = (0, 0) if name in ("genai", "opset24") else (6, 4)
    assert len(counts) == 300
    assert (counts[2:] > usual).sum() <= ranges


@pytest.mark.parametrize("family", ["llama3", "qwen2.5", "gemma3", "gpt-oss"])
def test_a_token_has_the_same_bits_in_any_company(family):
    """Drafts, batches and a kept cache rely on this to change nothing in a model that rounds to 8 bits."""
    described = language_models.FAMILIES[family]
    session = fractile.Session(language_models.language_model(described), threads=2)
    tokens = np.random.default_rng(0).integers(0, language_models.VOCABULARY, 250)

    def logits(counts, rows=1):
        shape = (rows, described.kv_heads, 0, described.head_size)
        cache, done, results = {past: np.zeros(shape, np.float32) for past in language_models.cache_names()}, 0, []
        for count in counts:
            ids, done = np.tile(tokens[done : done + count], (rows, 1)), done + count
            outputs = session.run(cache | {"input_ids": ids, "attention_mask": np.ones((rows, done), np.int64)})
            cache = {past: outputs[present] for past, present in language_models.cache_names().items()}
            results.append(outputs["logits"][-1])
        return np.concatenate(results)

    alone = logits([230] + [1] * 20)
    np.testing.assert_array_equal(logits([9, 101, 17, 103, 8, 4, 2, 6]), alone)
    np.testing.assert_array_equal(logits([230] + [1] * 20, rows=5), alone)


@pytest.mark.parametrize("name", BOTH_CACHES)
@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_drafts_and_batches_change_nothing_in_integers(opened, name, precision):
    generator, loop = opened(name, precision=precision)
    prompts = [prompt(3, seed) * 30 for seed in range(4)]
    assert not np.allclose(generator.logits(prompts[0]), loop.logits(prompts[0]), atol=1e-3)
    alone = [greedy(generator, each, 200, draft=False) for each in prompts]
    before = generator.runs
    assert generator.generate_batch(prompts, max_tokens=200, stop=[]) == alone
    assert generator.runs - before == (4 + 199 if name == "genai-pruned" else 4 * 200)
    assert [greedy(generator, each, 200) for each in prompts] == alone
    long = prompt(300)
    answer, before = greedy(generator, long, 20), generator.tokens_read
    assert greedy(generator, long, 20, draft=False) == answer
    assert generator.tokens_read - before == (9 if name == "genai-pruned" else 300 - 256) + 19


def test_a_model_with_one_scale_for_all_its_tokens_reads_them_as_a_plain_loop_does(tmp_path):
    path = write_folder(tmp_path, "optimum") / "model_quantized.onnx"
    # Without VNNI, ONNX Runtime's own sums saturate unless the weights' range is reduced.
    options = {"reduce_range": True, "extra_options": {"DefaultTensorType": 1}}
    quantize_dynamic(tmp_path / "model.onnx", path, ["MatMul"], **options)
    generator, expected = fractile.Generator(path), PlainLoop(path.read_bytes()).greedy(prompt(3) * 9, 30)
    assert greedy(generator, prompt(3) * 9, 30) == expected
    assert generator.generate_batch([prompt(3) * 9] * 2, max_tokens=30, stop=[]) == [expected] * 2
    assert generator.runs == 3 * 30


def test_a_float16_model_gives_float32_logits(tmp_path):
    half = language_models.language_model(language_models.FAMILIES["llama3"], np.float16)
    generator = fractile.Generator(write_folder(tmp_path, "genai", half), max_length=language_models.CONTEXT)
    tokens = list(range(80))
    assert_close(generator.logits(tokens), PlainLoop(half).logits(tokens).astype(np.float32), 5e-3)
