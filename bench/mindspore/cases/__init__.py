"""The cases of the check."""

from bench.mindspore.cases.arithmetic import ARITHMETIC
from bench.mindspore.cases.layers import LAYERS
from bench.mindspore.cases.networks import FILES, NETWORKS
from bench.mindspore.cases.programs import PROGRAMS
from bench.mindspore.cases.tensors import TENSORS

CASES = [*ARITHMETIC, *TENSORS, *LAYERS, *PROGRAMS, *FILES, *NETWORKS]
