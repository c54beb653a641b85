"""An edit may not add an error. Errors that the model already had do not block it."""

from collections import Counter

from inspector._core.findings import Finding
from inspector._graph.schema import attribute_problems
from inspector._model.model import Model


def added_errors(before: Model, after: Model) -> list[str]:
    """A message for each error that `after` has and `before` did not."""
    old, new = before._document, after._document
    messages = []
    edited = {name for name, node in new.nodes.items() if node is not old.nodes.get(name)}
    for name in sorted(edited):  # by message, since a second fault in a node has the same rule as the first
        problems = attribute_problems(new.nodes[name], new.opsets)
        known = attribute_problems(old.nodes[name], old.opsets) if problems and name in old.nodes else []
        is_mending = len(problems) < len(known)
        messages += [problem for problem in problems if problem not in known and not is_mending]
    if messages:
        return messages
    errors = _errors(after)
    if not errors:
        return []
    mended = Counter(map(_key, _errors(before)))
    added = []
    for finding in errors:
        mended[_key(finding)] -= 1
        if mended[_key(finding)] < 0:
            added.append(finding)
    hidden = _behind(before, {node for (_, node), count in mended.items() if count > 0 and node})
    return [finding.message for finding in added if finding.node not in hidden or finding.node in edited]


def _errors(model: Model) -> list[Finding]:
    return [finding for finding in model._shapes.findings if finding.severity == "error"]


def _key(finding: Finding) -> tuple[str, str | None]:
    return finding.rule, finding.node


def _behind(model: Model, broken: set[str]) -> set[str]:
    """The nodes that inference could not judge while these were broken. Their errors are not new."""
    hidden: set[str] = set()
    for graph in reversed(list(model._document.graphs())):  # bodies before the nodes that hold them
        inside = [
            node
            for node in graph.nodes
            if node.name in broken or any(n.name in broken for body in node.bodies.values() for n in body.nodes)
        ]
        for node in graph.downstream(name for source in inside for name in source.outputs):
            if any(model._type(name).shape is None for name in node.reads):
                hidden.add(node.name)
    return hidden
