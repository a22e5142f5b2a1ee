"""Follows the steps of docs/mindspore.md. The tests do so too, on a file that needs no MindSpore."""

import re
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
PAGE = REPOSITORY / "docs" / "mindspore.md"
STATUSES = [0, 1, 1, 0, 0]  # The overflow makes two of the commands fail.


def supported_primitives() -> set[str]:
    """The rows of the front end's tables, which the page lists."""
    sources = (REPOSITORY / "src/frontends/mindir/primitives").glob("*.cpp")
    tables = "".join(source.read_text().partition("_primitives() {")[2] for source in sources)
    return set(re.findall(r'\{"(\w+)",\s+\{[\w\[]', tables))


def blocks() -> list[tuple[str, str]]:
    """The language and the text of each."""
    return re.findall(r"```(\w*)\n(.*?)```", PAGE.read_text().partition("## Names")[0], re.DOTALL)


def follow_commands(folder: Path) -> list[str]:
    """Runs them where the page's script has written its files, and returns what goes otherwise than the page says."""
    statuses, printed, failures = [], "", []
    for language, block in blocks():
        if language == "sh":
            done = subprocess.run(["bash", "-ec", block], cwd=folder, capture_output=True, text=True, timeout=600)
            statuses.append(done.returncode)
            printed = done.stdout + done.stderr
        # How many elements overflow depends on the random weights.
        elif not language and re.sub(r"\d+ Inf \.\.\.", "", block).strip() not in printed:
            failures.append(f"the page shows:\n{block}but the command prints:\n{printed}")
    if statuses != STATUSES:
        failures.append(f"the page's commands end with the statuses {statuses}, not {STATUSES}")
    return failures
