"""Where runs write each node's outputs."""

import os
from collections.abc import Sequence

from fractile import _core


class Dump:
    """A folder for `Session.run(inputs, dump=...)`. Its runs are added to those that the folder holds.

    Args:
        names: the nodes or tensors to write, with a shell's wildcards; by default all. Each must match.
        runs: the runs to write, counted from 0; by default all.
        device_layout: write tensors as they are stored, and the results of conversions too.
        statistics_only: write statistics.csv in place of the tensors.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        names: Sequence[str] = (),
        runs: Sequence[int] = (),
        device_layout: bool = False,
        statistics_only: bool = False,
    ) -> None:
        patterns = [names] if isinstance(names, str) else list(names)
        self._dump = _core.Dump(os.fsencode(folder), patterns, list(runs), device_layout, statistics_only)
