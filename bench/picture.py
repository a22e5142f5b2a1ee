"""Tunes MiniLM, and photographs the report's page for the README. It needs Chromium."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import fractile
from PIL import Image

from bench import cache
from bench.samples import passages

MODEL = "minilm"
BUDGET = 0.02
WIDTH, HEIGHT, SCALE = 1000, 914, 1.5


def photograph(page: Path, picture: Path) -> None:
    shot = page.with_suffix(".png")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--hide-scrollbars", "--disable-lcd-text"]
    size = [f"--window-size={WIDTH},{2 * HEIGHT}", f"--force-device-scale-factor={SCALE}"]
    files = [f"--user-data-dir={page.parent}/profile", f"--screenshot={shot}", page.as_uri()]
    subprocess.run(["chromium", *flags, *size, *files], check=True, capture_output=True)
    top = Image.open(shot).convert("RGB").crop((0, 0, WIDTH * SCALE, HEIGHT * SCALE))
    top.quantize(dither=Image.Dither.NONE).save(picture, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--output", type=Path, default=cache.REPOSITORY / "docs/tuning.png")
    options = parser.parse_args()
    picture = options.output.resolve()
    model = cache.model_path(MODEL)
    distinct = {one["input_ids"].tobytes(): one for part in passages(8, with_token_types=True) for one in part}
    os.chdir(model.parent)  # The page names the model as it is given.
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder) / "tuning.html"
        print(fractile.tune(model.name, distinct.values(), BUDGET, html=page, threads=options.threads))
        photograph(page, picture)


if __name__ == "__main__":
    main()
