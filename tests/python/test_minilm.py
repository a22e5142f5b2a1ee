import subprocess
import sys
from collections import Counter
from pathlib import Path

import fractile
import numpy as np
import pytest
from models import assert_close, run_onnxruntime
from networks import minilm_feeds, save_feeds


@pytest.fixture(scope="module")
def session(minilm):
    return fractile.Session(minilm)


@pytest.mark.parametrize("shape", [(1, 1), (1, 16), (3, 37), (2, 130)])
def test_matches_onnxruntime(session, minilm, shape):
    feeds = minilm_feeds(*shape)
    assert_close(session.run(feeds), run_onnxruntime(minilm, feeds), 1e-4)


def test_the_command_matches_onnxruntime_on_each_instruction_set(command, minilm, isas, tmp_path):
    feeds = minilm_feeds(2, 21)
    expected = run_onnxruntime(minilm, feeds)["last_hidden_state"]
    for isa in isas:
        command("run", minilm, *save_feeds(tmp_path, feeds), "-o", tmp_path / isa, environment={"FRACTILE_ISA": isa})
        assert_close(np.load(tmp_path / isa / "last_hidden_state.npy"), expected, 1e-4, isa)


def test_each_layer_has_one_attention_kernel_and_no_heavy_node_is_generic(session):
    plan = session.explain("json")
    assert Counter(node["op"] for node in plan["nodes"])["FusedAttention"] == 6
    assert [node["name"] for node in plan["nodes"] if node["kernel"] == "reference" and node["predicted_us"] > 10] == []
    assert plan["segments"] == 1


def test_the_demo_ranks_the_sentences_on_baking_first():
    demo = Path(__file__).parents[2] / "examples" / "rank_sentences.py"
    lines = subprocess.run([sys.executable, demo], capture_output=True, text=True, check=True).stdout.splitlines()
    assert "loaf" in lines[1] + lines[2]
    assert "dough" in lines[1] + lines[2]
