"""Steps through a run."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fractile import _core
from fractile._error import Error
from fractile._session import Model, Session, as_session


@dataclass(frozen=True)
class Node:
    """A node that has just run. `fused` names the model's nodes that it stands for."""

    name: str
    op: str
    kernel: str
    fused: list[str]
    inputs: list[str]
    outputs: list[str]


class Debugger:
    """One run that stops after each node. Iterating over it steps to the end.

    Args:
        model: a Session, or what Session takes along with its options. `fuse` is off unless it is given.
        inputs: as for `Session.run`. They must not change while it runs.
    """

    def __init__(self, model: Model, inputs: Mapping[str, Any], **options: Any) -> None:
        self._session = as_session(model, options if isinstance(model, Session) else {"fuse": False} | options)
        self._debugger = _core.Debugger(self._session._session, self._session._arguments(inputs))
        self._conditions: list[Callable[[Node], object]] = []
        self.node: Node | None = None

    def step(self) -> Node | None:
        """Runs one node, and gives it; or None if the run has ended."""
        fields = self._debugger.step()
        self.node = None if fields is None else Node(*fields)
        return self.node

    def __iter__(self) -> Iterator[Node]:
        return iter(self.step, None)

    def break_at(self, name: str) -> None:
        """Makes `resume` stop after the node of that name."""
        if name not in _node_names(self._session.explain("json")["nodes"]):
            raise Error(f'no node "{name}" runs in this model')
        self.break_when(lambda node: name in node.fused)

    def break_when(self, condition: Callable[[Node], object]) -> None:
        """Makes `resume` stop after each node for which `condition`, which may read tensors, is true."""
        self._conditions.append(condition)

    def resume(self) -> Node | None:
        """Runs to the next break and gives its node; or None if the run has ended."""
        return next((node for node in self if any(condition(node) for condition in self._conditions)), None)

    def live(self) -> list[str]:
        """The tensors that can be read: those of the last node, and those that later nodes need."""
        return self._debugger.live()

    def read(self, name: str, slot: int = 0) -> Any:
        """A plain copy of a node's output number `slot`, or of the tensor of that name."""
        if slot < 0:
            raise Error(f"a slot cannot be {slot}")
        return self._debugger.read(name, slot)

    @property
    def outputs(self) -> dict[str, Any]:
        """The model's outputs, which are empty until the run has ended."""
        outputs = self._debugger.outputs()
        return {info.name: outputs[info.name] for info in self._session.outputs if outputs}


def _node_names(nodes: list[dict[str, Any]]) -> set[str]:
    inner = [_node_names(subgraph) for node in nodes for subgraph in node.get("subgraphs", [])]
    return {name for node in nodes for name in node["fused"]}.union(*inner)
