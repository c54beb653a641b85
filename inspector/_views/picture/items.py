"""What a picture is made of: boxes for nodes, inputs and outputs, and groups of them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from inspector._graph.graph import Graph, Node

Tensor = tuple[str, int]  # its name, and the number of the scope that defines it
Path = tuple[str, ...]


@dataclass(eq=False)
class Scope:
    """One graph in one place: the main one, a body, or a function at one call."""

    graph: Graph
    number: int
    key: str
    outer: Scope | None = None  # where a body's free names are defined
    calls: tuple[Graph, ...] = ()  # the functions that it lies in
    # Tensors that are drawn inside the nodes that read them, with the node that makes each. A weight has none.
    constants: dict[str, Node | None] = field(default_factory=dict)
    arithmetic: dict[str, Node] = field(default_factory=dict)  # tensors of hidden shape arithmetic

    def home(self, name: str) -> Scope:
        """The scope that defines the name; this one if none does."""
        scope: Scope | None = self
        while scope:
            graph = scope.graph
            if name in graph.producers or name in graph.weight_names or name in graph.input_names:
                return scope
            scope = scope.outer
        return self

    def tensor(self, name: str) -> Tensor:
        return (name, self.home(name).number if self.outer else self.number)

    def is_inline(self, name: str) -> bool:
        home = self.home(name) if self.outer else self
        return name in home.constants or name in home.arithmetic


@dataclass(eq=False)
class Item:
    """A box, or a group of them. A node with a body or a function opens like a group."""

    kind: Literal["node", "input", "output", "missing", "group"]
    key: str  # the same after an edit, so that what was open stays open
    label: str
    scope: Scope
    node: Node | None = None
    reads: tuple[Tensor, ...] = ()
    makes: tuple[Tensor, ...] = ()
    path: Path | None = None  # of its module
    folded: tuple[Node, ...] = ()  # constants and hidden arithmetic that it is the first to read
    is_arithmetic: bool = False
    bodies: tuple[tuple[str, Graph], ...] = ()
    members: tuple[Item, ...] = ()  # a group's boxes at any depth, in run order
    depth: int = 0  # how much of its members' paths a group stands for
    nesting: int = 0  # for a group that is no module: one more than for the group that it was cut from
    parts: tuple[Item, ...] | None = None  # what it shows when it is open; worked out on first use

    @classmethod
    def group(cls, key: str, label: str, members: list[Item], depth: int) -> Item:
        makes = dict.fromkeys(tensor for member in members for tensor in member.makes)
        reads = dict.fromkeys(tensor for member in members for tensor in member.reads if tensor not in makes)
        return cls("group", key, label, members[0].scope, None, (*reads,), (*makes,), members=(*members,), depth=depth)

    @cached_property
    def id(self) -> str:
        """Short, and safe in any markup."""
        return hashlib.blake2b(self.key.encode(errors="replace"), digest_size=6).hexdigest()

    @property
    def opens(self) -> bool:
        return bool(self.members or self.bodies)

    def nodes(self) -> Iterator[Node]:
        """The nodes that it stands for, less those in bodies and functions."""
        for box in self.members or (self,):
            if box.node:
                yield box.node
            yield from box.folded
