"""Why a run stopped, in words."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from inspector._core.errors import InspectorError
from inspector._core.findings import Finding
from inspector._graph.types import TensorType

_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|Non-zero status code returned while running \S+ node\. Name:'.*?' Status Message: "
    r"|Exception during initialization: "
    r"|\S+\.(?:cc|h|cpp):\d+ (?:[^()\n]*?\((?:[^()]|\([^()]*\))*\)(?:::<lambda\(\)>| const)?(?: \[with [^\]]*\])?|\w+) "
)
_NODE_NAME = re.compile(
    r"Name:'(.*?)' Status|with name '(.*?)'|Node \((.*?)\) Op|in node \((.*?)\)|In Node, \(\"(.*?)\"|Node:(\S+)"
)


@dataclass(frozen=True)
class Failure:
    """`message` is whole: it names the node and what it was given. `node` is None where no node is to blame."""

    node: str | None
    message: str
    input_types: Mapping[str, TensorType] = field(default_factory=dict)

    def error(self) -> InspectorError:
        return InspectorError(self.message)

    def finding(self) -> Finding:
        return Finding("run_failure", "error", self.node, self.message)


def readable(message: str) -> str:
    """onnxruntime's message without its status codes, source paths and C++ signatures."""
    text = " ".join(_NOISE.sub("", message[:4000]).split())
    return text.rpartition(" was false. ")[2] or text  # the C++ condition, where words follow it


def names_in(message: str) -> list[str]:
    """The nodes that onnxruntime's message mentions, outermost first."""
    return [name for match in _NODE_NAME.finditer(message[:4000]) for name in match.groups() if name]
