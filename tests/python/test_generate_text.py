"""Generator on text, and `fractile generate`."""

import json
import os
import pty
import signal
import subprocess
import sys
from datetime import datetime

import fractile
import pytest
from decoder_folders import END, FORMS, START, PlainLoop, decoder, reciting_decoder, write_folder, write_tokenizer

HELLO = [{"role": "user", "content": "Hello"}]
COMMAND = [sys.executable, "-m", "fractile", "generate"]


def turn(role, content):
    return [START, *f"{role}:{content}".encode(), END]


def asking(*turns):
    return [token for each in turns for token in turn(*each)] + [START, *b"assistant:"]


def reciting(folder, prompt, answer):
    return write_folder(folder, "optimum", reciting_decoder(len(prompt), answer))


def run(*arguments, status=0, typed=""):
    done = subprocess.run([*COMMAND, *map(str, arguments)], input=typed, capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stderr
    return done


def test_text_comes_in_whole_characters(tmp_path):
    generator = fractile.Generator(reciting(tmp_path, "é?".encode(), "a€ 😀é".encode()))
    assert list(generator.generate("é?")) == ["a", "€", " ", "😀", "é"]
    assert list(generator.generate("é?", max_tokens=3)) == ["a", "\ufffd"]
    assert generator.generate_batch(["é?", [1, 2, 3]], max_tokens=4) == ["a€", list("a€".encode())]
    assert generator.decode(generator.encode("<s>a€")) == "a€"


def test_a_word_keeps_the_space_that_a_decoder_strips_from_the_first(tmp_path):
    write_folder(tmp_path, "optimum", reciting_decoder(1, [1, 2, 0]))
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    words = {"type": "WordLevel", "vocab": {"▁to": 0, "▁be": 1, "▁or": 2, "?": 3}, "unk_token": "?"}
    (tmp_path / "tokenizer.json").write_text(
        json.dumps({"version": "1.0", "pre_tokenizer": spaces, "decoder": spaces, "model": words})
    )
    assert list(fractile.Generator(tmp_path).generate("to")) == [" be", " or", " to"]


def test_a_chat_reads_each_turn_once(tmp_path):
    first = asking(("user", "Hello"))
    second = asking(("user", "Hello"), ("assistant", "Hi"), ("user", "Bye"))
    script = [*b"Hi", END] + [0] * (len(second) - len(first) - 3) + [*b"See you"]
    folder = reciting(tmp_path, first, script)
    (folder / "generation_config.json").unlink()  # Only the tokenizer knows the token that ends a turn.
    generator = fractile.Generator(folder)
    assert "".join(generator.chat(HELLO, draft=False)) == "Hi"
    messages = [*HELLO, {"role": "assistant", "content": "Hi"}, {"role": "user", "content": "Bye"}]
    assert generator.encode_chat(messages) == second
    assert "".join(generator.chat(messages, draft=False)) == "See you"
    assert generator.tokens_read == len(second) + len("See you")


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ {'b': '<é>', 'a': 1} | tojson }}", '{"b": "<é>", "a": 1}'),
        ("{{ tools | tojson(indent=1) }}", "[\n 1\n]"),
        (
            "{% for i in range(9) %}{% if i < 2 %}{% continue %}{% endif %}{{ i }}{% break %}{% endfor %}",
            "2",
        ),
        ("a{% generation %}{{ messages[0].content }}{% endgeneration %}b", "aHellob"),
        ("  {% if add_generation_prompt %}\nyes\n  {% endif %}\n", "yes\n"),
        ("{{ strftime_now('%Y') | int >= " + str(datetime.now().year) + " }}", "True"),
        ([{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}], "tools"),
    ],
)
def test_templates_have_what_real_ones_use(tmp_path, template, expected):
    write_tokenizer(write_folder(tmp_path), template)
    assert bytes(fractile.Generator(tmp_path).encode_chat(HELLO, {"tools": [1]})).decode() == expected


@pytest.mark.parametrize(
    ("file", "contents", "message"),
    [
        ("chat_template.jinja", "{{ raise_exception('roles must alternate') }}", "refuses.*roles must alternate"),
        ("chat_template.jinja", "{% for %}", "its chat template failed"),
        ("chat_template.jinja", "{{ messages.clear() }}", "its chat template failed.*unsafe"),
        ("tokenizer_config.json", "{}", "it has no chat template"),
        ("tokenizer_config.json", "{", r"tokenizer_config\.json: it is damaged"),
        ("tokenizer.json", '{"model": 1}', r"tokenizer\.json: it is damaged"),
        ("tokenizer.json", None, r"tokenizer\.json: cannot open"),
    ],
)
def test_bad_text_files_are_named_and_ids_still_work(tmp_path, file, contents, message):
    path = write_folder(tmp_path) / file
    path.unlink() if contents is None else path.write_text(contents)
    generator = fractile.Generator(tmp_path)
    with pytest.raises(fractile.Error, match=message):
        generator.chat(HELLO)
    assert len(list(generator.generate([1], max_tokens=2))) == 2


@pytest.mark.parametrize("package", ["tokenizers", "jinja2"])
def test_only_text_needs_the_extra(tmp_path, monkeypatch, package):
    write_folder(tmp_path)
    monkeypatch.setitem(sys.modules, package, None)
    generator = fractile.Generator(tmp_path)
    assert len(list(generator.generate([1], max_tokens=2))) == 2
    with pytest.raises(fractile.Error, match=rf"needs the package {package}: pip install 'fractile\[text\]'"):
        generator.chat(HELLO)


def test_the_command_answers_a_prompt(tmp_path):
    tokens = PlainLoop(decoder(FORMS["genai"])).greedy(asking(("system", "Be brief"), ("user", "Hello")), 12)
    done = subprocess.run(
        [*COMMAND, write_folder(tmp_path), "--system", "Be brief", "--prompt", "Hello", "--max-tokens", "12"],
        capture_output=True,
        check=True,
    )
    assert done.stdout.decode() == bytes(tokens).decode(errors="replace") + "\n"


def test_the_command_continues_raw_text_and_says_when_the_context_is_full(tmp_path):
    done = run(reciting(tmp_path, b"ab", b"cdefg"), "--raw", "--prompt", "-", "--max-length", 5, typed="ab")
    assert done.stdout == "cde\n"
    assert "the context of 5 tokens is full" in done.stderr


def test_the_command_chats_on_a_terminal(tmp_path):
    first = asking(("user", "Hello"))
    second = asking(("user", "Hello"), ("assistant", "Hi"), ("user", "Bye"))
    reciting(tmp_path, first, [*b"Hi", END] + [0] * (len(second) - len(first) - 3) + [*b"See you"])
    assert run(tmp_path, typed="Hello\n\nBye\n").stdout == "Hi\nSee you\n"

    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"Hello\n" + b"long " * 200 + b"\nBye\n\x04")
    done = subprocess.run([*COMMAND, tmp_path], stdin=terminal, capture_output=True, text=True, timeout=600, check=True)
    os.close(keyboard)
    os.close(terminal)
    assert done.stdout == "> Hi\n> > See you\n> \n"
    assert "but the context holds 700" in done.stderr


def test_ctrl_c_ends_the_command_without_a_traceback(tmp_path):
    reciting(tmp_path, asking(("user", "Hello")), b"Hi")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, tmp_path], text=True, **pipes) as process:
        print("Hello", file=process.stdin, flush=True)
        assert process.stdout.read(1) == "H"
        process.send_signal(signal.SIGINT)
        assert (process.wait(600), process.stderr.read()) == (130, "fractile: interrupted\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--prompt", ""], "the prompt is empty"),
        (["--prompt", "a" * 800], "but the context holds 700"),
        (["--top-p", "2"], "top_p must be from 0 to 1"),
        (["--precision", "int3"], "int3"),
        (["--raw", "--system", "a"], "--system needs a chat template"),
    ],
    ids=["empty", "long", "top-p", "precision", "system"],
)
def test_the_command_reports_bad_input(tmp_path, arguments, message):
    done = run(write_folder(tmp_path), *arguments, status=2)
    assert done.stderr.startswith("fractile: error: ") and message in done.stderr


def test_the_native_program_says_how_to_get_the_command(build_folder):
    words = [build_folder / "bin/fractile", "generate", "folder", "--prompt", "Hello"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 2 and "pip install 'fractile[text]'" in done.stderr
