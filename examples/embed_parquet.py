"""Adds an all-MiniLM-L6-v2 embedding to each row of a Parquet data set, on a Dask cluster.

Each row group is a task that writes a file of its own, so a task that a lost worker took with it is simply run again.
"""

# mypy: disable-error-code="import-untyped, no-untyped-call"

import argparse
import tempfile
from pathlib import Path
from typing import Any

import fractile
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, WorkerPlugin, get_worker
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH_ROWS = 32


class Embedder(WorkerPlugin):
    """Dask pickles a plugin once, and each worker unpickles it once, which compiles the model for that worker's CPU."""

    name = "embedder"

    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
        # The worker's threads are the parallelism. They share this session.
        self.session = fractile.Session(hf_hub_download(REPOSITORY, "onnx/model.onnx"), threads=1)

    def embed(self, texts: list[str]) -> Any:
        encodings = self.tokenizer.encode_batch(texts, padding=Padding())
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        outputs = self.session.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
        sums = (outputs["last_hidden_state"] * mask[..., np.newaxis]).sum(axis=1, dtype=np.float32)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def embed_row_group(source: Path, group: int, column: str, destination: Path) -> int:
    embedder = get_worker().plugins[Embedder.name]
    assert isinstance(embedder, Embedder)
    table = pq.ParquetFile(source).read_row_group(group)
    texts = [text or "" for text in table[column].to_pylist()]
    batches = (texts[start : start + BATCH_ROWS] for start in range(0, len(texts), BATCH_ROWS))
    embeddings = pa.array([row for batch in batches for row in embedder.embed(batch)], pa.list_(pa.float32()))
    # Readers skip names that start with a dot, so they never see half a file.
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".") as folder:
        pq.write_table(table.append_column("embedding", embeddings), Path(folder, destination.name))
        Path(folder, destination.name).replace(destination)
    return len(texts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a Parquet file or a folder of them, which the workers can read")
    parser.add_argument("destination", type=Path, help="a new folder, which the workers can write")
    parser.add_argument("--column", default="text", help="default: %(default)s")
    parser.add_argument("--scheduler", help="the address of a cluster (default: start one on this machine)")
    options = parser.parse_args()

    source, destination = options.source.resolve(), options.destination.resolve()
    files = sorted(source.glob("*.parquet")) if source.is_dir() else [source]
    groups = [(file, group) for file in files for group in range(pq.ParquetFile(file).num_row_groups)]
    destination.mkdir(parents=True)

    with Client(options.scheduler) if options.scheduler else Client(host="127.0.0.1", dashboard_address=None) as client:
        client.register_plugin(Embedder())
        tasks = [
            client.submit(embed_row_group, file, group, options.column, destination / f"part-{number:05}.parquet")
            for number, (file, group) in enumerate(groups)
        ]
        print(f"embedded {sum(client.gather(tasks))} rows into {destination}")


if __name__ == "__main__":
    main()
