"""What earlier edits did, so that fixes which were all found on one model apply in any order."""

from collections.abc import Iterable
from dataclasses import replace

from inspector._core.edits import Edit
from inspector._edit.renaming import defined_names
from inspector._graph.document import Document
from inspector._graph.graph import Node

# Where an edit has its targets: the nodes, or for some the weights, that it is about.
_TARGETS = {
    "cancel_transposes": 0,
    "drop_softmax": 0,
    "insert_before": 1,
    "merge_duplicate_weights": 0,
    "remove": 0,
    "remove_unused": 0,
    "replace": 0,
    "run_in_float32": 0,
    "set_attributes": 0,
    "set_input": 0,
}
_ONLY_REMOVE = {"cancel_transposes", "drop_softmax", "merge_duplicate_weights", "remove", "remove_unused"}
_TAKE_WEIGHTS = {"merge_duplicate_weights", "remove_unused"}


class Past:
    """The documents that came before the present one, oldest first."""

    def __init__(self) -> None:
        self._documents: list[Document] = []
        self._removed: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._documents)

    def note(self, document: Document, edits: Iterable[Edit]) -> None:
        """These edits were made to this document."""
        self._documents.append(bare(document))
        self._removed.update(edit.args[0] for edit in edits if edit.method == "remove")

    def remaining(self, edit: Edit, document: Document) -> Edit | None:
        """The edit without the targets that earlier ones did away with. None if that leaves it none."""
        at = _TARGETS.get(edit.method) if isinstance(edit.method, str) else None
        targets = edit.args[at] if at is not None and len(edit.args) > at else None
        if at is None or not self or not targets or not isinstance(targets, str | tuple):
            return edit
        names = (targets,) if isinstance(targets, str) else targets
        left = tuple(name for name in names if not (isinstance(name, str) and self._is_gone(edit, name, document)))
        if left == names:
            return edit
        return Edit(edit.method, (*edit.args[:at], left, *edit.args[at + 1 :]), edit.options) if left else None

    def _is_gone(self, edit: Edit, name: str, document: Document) -> bool:
        def holds(each: Document) -> bool:
            in_weights = edit.method in _TAKE_WEIGHTS and any(name in defined_names(g) for g in each.graphs())
            return in_weights or name in each.nodes

        # To change a node that was removed by name is a contradiction, and no accident of order.
        if holds(document) or (name in self._removed and edit.method not in _ONLY_REMOVE):
            return False
        return any(holds(bare(earlier)) for earlier in self._documents)

    def following(self, edit: Edit, tensor: str, document: Document) -> Edit | None:
        """The edit with a tensor that is gone replaced by the one that now stands for it, if one does."""
        successor = self._successor(tensor, document) if isinstance(tensor, str) else None
        if successor is None or edit.method not in ("insert", "insert_before", "replace", "set_input"):
            return None
        first = {"insert": 1, "insert_before": 3}.get(edit.method, 2)  # before it are nodes and operators
        args = tuple(successor if isinstance(arg, str) and arg == tensor else arg for arg in edit.args[first:])
        followed = Edit(edit.method, (*edit.args[:first], *args), edit.options)
        return None if followed == edit else followed

    def _successor(self, tensor: str, document: Document) -> str | None:
        for _ in range(len(self._documents)):
            producer = self._producer(tensor)
            if producer is None:
                return None
            if survivor := document.nodes.get(producer.name):
                return dict(zip(producer.outputs, survivor.outputs)).get(tensor)
            if producer.name not in self._removed or len(producer.inputs) != 1:
                return None
            tensor = producer.inputs[0]
            if any(tensor in defined_names(graph) for graph in document.graphs()):
                return tensor
        return None

    def _producer(self, tensor: str) -> Node | None:
        nodes = (node for earlier in reversed(self._documents) for graph in earlier.graphs() for node in graph.nodes)
        return next((node for node in nodes if tensor in node.outputs), None)


def bare(document: Document) -> Document:
    """The same document without the look-up tables that it has built, which are most of its memory."""
    return replace(document, graph=replace(document.graph))
