import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from decoder_folders import END, reciting_decoder, write_folder
from distributed import Client, LocalCluster, WorkerPlugin
from huggingface_hub import hf_hub_download
from models import assert_close, model, node, run_onnxruntime
from PIL import Image
from tokenizers import Padding, Tokenizer

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def tokenizer_path():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")


def run_example(name, *arguments):
    words = [sys.executable, EXAMPLES / name, *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_classifies_a_photograph(tmp_path):
    """The classifier's logits are the means of the three channels."""
    nodes = [node("GlobalAveragePool", "pixels", "means"), node("Flatten", "means", "logits")]
    (tmp_path / "colours.onnx").write_bytes(model(nodes, {"pixels": (np.float32, [1, 3, 224, 224])}, "logits"))
    (tmp_path / "labels.txt").write_text("red\ngreen\nblue\n")
    Image.new("RGB", (320, 240), (0, 255, 128)).save(tmp_path / "lawn.png")
    files = (tmp_path / "colours.onnx", tmp_path / "lawn.png", "--labels", tmp_path / "labels.txt")
    lines = run_example("classify_photograph.py", *files)
    # The softmax of -0.485 / 0.229, (1 - 0.456) / 0.224 and (128 / 255 - 0.406) / 0.225.
    assert [line.split() for line in lines] == [["87.3%", "green"], ["11.8%", "blue"], ["0.9%", "red"]]


def test_answers_two_questions(tmp_path):
    between = b"user:Say that in fewer words.assistant:"
    script = [*b"Because of this", END, *[0] * (len(between) + 3), *b"This"]
    write_folder(tmp_path, "optimum", reciting_decoder(len(b"user:Why?assistant:") + 3, script))
    assert run_example("generate_text.py", tmp_path, "Why?") == ["Because of this", "This"]


def test_tunes_within_the_budget(tmp_path):
    lines = run_example("tune_precision.py", tmp_path / "recipe.json", "--max-error", 0.05)
    assert "nodes" in json.loads((tmp_path / "recipe.json").read_text())
    assert float(lines[-1].removeprefix("error on a new sentence:")) <= 0.05


class KillOneWorker(WorkerPlugin):
    """The first worker to start a third task dies, leaving a file as proof."""

    def __init__(self, proof):
        self.proof, self.started = proof, 0

    def transition(self, key, start, finish, **details):
        self.started += finish == "executing"
        if self.started == 3:
            try:
                self.proof.touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


def embed_with_onnxruntime(minilm, tokenizer_path, texts):
    encodings = Tokenizer.from_file(tokenizer_path).compile().encode_batch(texts, padding=Padding())
    ids, mask = (
        np.array([getattr(each, field) for each in encodings], np.int64) for field in ("ids", "attention_mask")
    )
    outputs = run_onnxruntime(minilm, {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})
    sums = np.einsum("rtc,rt->rc", outputs["last_hidden_state"], mask.astype(np.float32))
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def test_embeds_a_data_set_without_losing_a_row_when_a_worker_is_killed(tmp_path, minilm, tokenizer_path):
    texts = [f"order {number}" + " again" * (number % 3) for number in range(100)]
    table = pa.table({"id": range(len(texts)), "text": texts})
    (tmp_path / "in").mkdir()
    pq.write_table(table[:40], tmp_path / "in" / "one group.parquet")
    pq.write_table(table[40:], tmp_path / "in" / "many groups.parquet", row_group_size=5)

    # The scheduler has an HTTP server even without a dashboard.
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        client.register_plugin(KillOneWorker(tmp_path / "killed"))
        run_example("embed_parquet.py", tmp_path / "in", tmp_path / "out", "--scheduler", cluster.scheduler_address)

    assert (tmp_path / "killed").exists()
    result = pq.read_table(tmp_path / "out").sort_by("id")
    assert result.select(["id", "text"]) == table
    embeddings = np.array(result["embedding"].to_pylist(), np.float32)
    assert_close(embeddings, embed_with_onnxruntime(minilm, tokenizer_path, texts), 1e-4)


def test_the_converted_smollm2_answers_a_question(tmp_path, monkeypatch):
    monkeypatch.setenv("FRACTILE_CACHE", str(tmp_path))
    (folder,) = run_example("convert_smollm2.py")
    question = ["--prompt=What is the capital of France?", "--temperature=0", "--max-tokens=12"]
    done = subprocess.run([sys.executable, "-m", "fractile", "generate", folder, *question], capture_output=True)
    assert b"Paris" in done.stdout, done.stderr
