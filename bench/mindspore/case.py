"""What a case is. It is plain data, so that both environments can list the cases and a failure can quote its source."""

import re
import textwrap
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A tuple is exported as a dynamic extent, and holds its length in each run.
Extent = int | tuple[int, ...]


@dataclass(frozen=True)
class Operand:
    dtype: str
    shape: tuple[Extent, ...]
    low: float = -3
    high: float = 3
    values: tuple[Any, ...] = ()  # The contents in each run, in place of random ones.
    is_parameter: bool = False

    @property
    def runs(self) -> int:
        return max(1, len(self.values), *(len(extent) for extent in self.shape if isinstance(extent, tuple)))

    def sample(self, run: int, random: np.random.Generator) -> NDArray[Any]:
        if self.values:
            return np.array(self.values[run % len(self.values)], self.dtype)
        shape = [extent[run % len(extent)] if isinstance(extent, tuple) else extent for extent in self.shape]
        drawn = np.asarray(random.uniform(self.low, self.high, shape))
        return np.asarray(drawn if self.dtype.startswith("float") else np.floor(drawn)).astype(self.dtype)


def f32(*shape: Extent, low: float = -3, high: float = 3) -> Operand:
    return Operand("float32", shape, low, high)


def i32(*shape: Extent, low: int = -9, high: int = 10) -> Operand:
    """`high` itself does not occur."""
    return Operand("int32", shape, low, high)


def i64(*shape: Extent, low: int = -9, high: int = 10) -> Operand:
    return Operand("int64", shape, low, high)


def flags(*shape: Extent) -> Operand:
    return Operand("bool", shape, 0, 2)


def weight(*shape: int, low: float = -1, high: float = 1) -> Operand:
    return Operand("float32", shape, low, high, is_parameter=True)


def given(dtype: str, *values: Any) -> Operand:
    return Operand(dtype, np.shape(values[0]), values=values)


@dataclass(frozen=True)
class Case:
    """A network for MindSpore to export and run.

    `source` is an expression of the operands, or the body of a function of them. Each layer that it constructs, as in
    `nn.Dense(4, 8)(x)`, is made once and gets random parameters.
    """

    group: str
    source: str
    operands: tuple[tuple[str, Operand], ...]
    # What gives the expected results where MindSpore can export `source`, but its CPU build cannot run it rightly.
    equivalent: str = ""
    # `source` makes a whole network, which is given the operands in their order.
    is_network: bool = False
    # It computes in float16, so the order of its roundings shows in the results.
    is_half: bool = False
    # How the file is saved: "whole", "split", "encrypted", "training" or "checkpoint".
    form: str = "whole"
    # What Fractile's error must say, if it has to refuse the file.
    refusal: str = ""

    @property
    def runs(self) -> int:
        return max(2 if self.is_network else 1, *(operand.runs for _, operand in self.operands))

    @property
    def seed(self) -> int:
        return zlib.crc32(repr((self.source, self.operands, self.equivalent, self.form)).encode())

    @property
    def name(self) -> str:
        return f"{self.group}-{self.seed:08x}"


def cases(group: str, sources: str | Sequence[str], **operands: Operand) -> list[Case]:
    """A case for each source, or for each line of a text, with the operands that it names.

    `SOURCE  # as OTHER` takes the expected results from OTHER, and the comment may stand on the next line.
    `SOURCE  # refused: WORDS` must fail with those words.
    """
    made = []
    for line in re.split(r"\n(?! *#)", sources.strip()) if isinstance(sources, str) else sources:
        line, _, refusal = textwrap.dedent(line).strip().partition("  # refused: ")
        source, _, equivalent = line.partition("  # as ")
        used = tuple(item for item in operands.items() if re.search(rf"(?<![\w.]){item[0]}\b", source))
        made.append(Case(group, source.rstrip(), used, equivalent, refusal=refusal))
    return made
