import os
import subprocess

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite("models")


@pytest.fixture
def command():
    """Runs `fractile`, checks its exit status, and gives the finished process."""

    def run(*arguments, status=0, environment=None):
        words = ["fractile", *map(str, arguments)]
        done = subprocess.run(words, capture_output=True, text=True, env=os.environ | (environment or {}), timeout=600)
        assert done.returncode == status, done.stderr
        return done

    return run
