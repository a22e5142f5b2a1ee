"""The cases of the check."""

from bench.mindspore.cases.arithmetic import ARITHMETIC
from bench.mindspore.cases.layers import LAYERS
from bench.mindspore.cases.models import MODELS
from bench.mindspore.cases.networks import FILES, NETWORKS
from bench.mindspore.cases.programs import PROGRAMS
from bench.mindspore.cases.subscripts import SUBSCRIPTS
from bench.mindspore.cases.tensors import TENSORS

CASES = [*ARITHMETIC, *TENSORS, *LAYERS, *MODELS, *PROGRAMS, *SUBSCRIPTS, *FILES, *NETWORKS]
