"""Plans that a Generator saves and opens."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import fractile
import numpy as np
import pytest
from decoder_folders import CONTEXT, END, FORMS, PlainLoop, decoder, write_folder, write_tokenizer, write_wide_folder

pytestmark = pytest.mark.filterwarnings("error")
HELLO = [{"role": "user", "content": "Hello"}]
TOKENS = list(range(40, 70))


def answer(generator):
    return "".join(generator.chat(HELLO, max_tokens=12))


@pytest.mark.parametrize("name", FORMS)
def test_a_plan_gives_its_generators_bits_with_the_folder_gone(tmp_path, name):
    folder = write_wide_folder(tmp_path / "folder", name)
    generator = fractile.Generator(folder, precision="int8")
    generator.save(tmp_path / "model.plan")
    model_bytes = generator.model_path.stat().st_size
    shutil.rmtree(folder)
    (tmp_path / "config.json").write_text("of another model")
    opened = fractile.Generator(tmp_path / "model.plan")
    np.testing.assert_array_equal(opened.logits(TOKENS), generator.logits(TOKENS))
    assert answer(opened) == answer(generator)
    assert (opened.max_length, opened.end_tokens, opened.runs) == (CONTEXT, [END], generator.runs)
    assert (tmp_path / "model.plan").stat().st_size < 0.33 * model_bytes
    assert "input_ids" in [each.name for each in fractile.Session(tmp_path / "model.plan").inputs]


def test_a_stored_plan_opens_with_its_settings_tokenizer_and_template():
    """It was saved from write_folder(), with a template that puts "> " before the message."""
    generator = fractile.Generator(Path(__file__).parents[1] / "fixtures/version2_language.plan")
    tokens = PlainLoop(decoder(FORMS["genai"])).greedy(b"> Hello", 12)
    assert answer(generator) == bytes(tokens).decode(errors="replace")
    assert (generator.max_length, generator.end_tokens) == (CONTEXT, [END])


def test_the_commands_save_and_open_a_plan(tmp_path, command):
    folder, plan = write_folder(tmp_path / "folder"), tmp_path / "model.plan"
    write_tokenizer(folder, '{{ "a \\" b\\\\" }}  {{ messages[0].content }}')  # The spaces in strings must stay.
    command("compile", folder, "-o", plan)
    shutil.rmtree(folder)
    command("compile", plan, "-o", plan)
    words = [sys.executable, "-m", "fractile", "generate", plan, "--prompt", "Hello", "--max-tokens", "12"]
    tokens = PlainLoop(decoder(FORMS["genai"])).greedy(b'a " b\\  Hello', 12)
    assert subprocess.check_output(words).decode() == bytes(tokens).decode(errors="replace") + "\n"


@pytest.mark.parametrize("name", ["genai-pruned", "optimum", "optimum-old", "optimum-merged"])
def test_a_sessions_plan_takes_the_files_of_the_folder_that_it_lies_in(tmp_path, name):
    generator = fractile.Generator(write_wide_folder(tmp_path, name), precision="int8")
    fractile.Session(generator.model_path, precision="int8").save(tmp_path / "small.plan")
    assert fractile.Generator(tmp_path).model_path == generator.model_path
    generator.model_path.unlink()
    for path in (tmp_path, tmp_path / "small.plan"):
        opened = fractile.Generator(path)
        np.testing.assert_array_equal(opened.logits(TOKENS), generator.logits(TOKENS))
        assert (answer(opened), opened.end_tokens) == (answer(generator), [END])


def test_a_folder_that_is_named_overrides_its_plans_files(tmp_path):
    fractile.Generator(write_folder(tmp_path / "first", "optimum")).save(tmp_path / "model.plan")
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": 7}))
    assert fractile.Generator(tmp_path / "model.plan").end_tokens == [END]
    generator = fractile.Generator(tmp_path)
    assert (generator.end_tokens, generator.encode("a")) == ([7], [97])


def test_a_narrowed_plan_refuses_a_higher_precision_and_tells_of_a_conversion(tmp_path):
    fractile.Generator(write_wide_folder(tmp_path), precision="int8").save(tmp_path / "model.plan")
    with pytest.raises(fractile.Error, match="narrowed for int8, so it cannot run in fp32"):
        fractile.Generator(tmp_path / "model.plan", precision="fp32")
    with pytest.warns(UserWarning, match="they were converted"):
        fractile.Generator(tmp_path / "model.plan", precision="int7")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda plan: plan[: len(plan) // 2], "it is cut short"),
        (lambda plan: plan.replace(b'"BPE"', b'"BPF"'), "the checksum of its settings or tokenizer"),
        (lambda plan: plan[:-9000] + b"?" + plan[-8999:], "the checksum of its weights"),
    ],
    ids=["short", "tokenizer", "weights"],
)
def test_a_damaged_plan_is_named(tmp_path, damage, message):
    plan = tmp_path / "model.plan"
    fractile.Generator(write_wide_folder(tmp_path)).save(plan)
    plan.write_bytes(damage(plan.read_bytes()))
    with pytest.raises(fractile.Error, match=rf"model\.plan: the plan is damaged: {message}"):
        fractile.Generator(plan)


@pytest.mark.parametrize("file", ["model.onnx", "tokenizer.json"])
def test_a_plan_replaces_no_file_of_its_folder(tmp_path, command, file):
    before = (write_folder(tmp_path) / file).read_bytes()
    assert "writing it would replace" in command("compile", tmp_path, "-o", tmp_path / file, status=2).stderr
    assert (tmp_path / file).read_bytes() == before
