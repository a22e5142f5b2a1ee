"""The `fractile` command of an installed wheel."""

import os
import signal
import sys
from pathlib import Path

from fractile import _generate_command, _tune_command

NATIVE = Path(__file__).with_name("native") / "fractile"


def main(native: str | Path = NATIVE) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that.
    if sys.argv[1:2] == ["generate"]:
        sys.exit(_generate_command.main(sys.argv[2:]))
    if sys.argv[1:2] == ["tune"] and _tune_command.takes(sys.argv[2:]):
        sys.exit(_tune_command.main(sys.argv[2:]))
    os.execv(native, ["fractile", *sys.argv[1:]])


if __name__ == "__main__":
    main()
