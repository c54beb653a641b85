"""Why a run stopped, and where."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from inspector._core.errors import InspectorError
from inspector._core.findings import Finding
from inspector._graph.types import TensorType
from inspector._runtime.backends.protocol import FailureKind


@dataclass(frozen=True)
class Failure:
    """`message` is whole: it names the node and what it was given. `node` is None where no node is to blame."""

    node: str | None
    message: str
    input_types: Mapping[str, TensorType] = field(default_factory=dict)
    kind: FailureKind = FailureKind.FAILED

    def error(self) -> InspectorError:
        return InspectorError(self.message)

    def finding(self) -> Finding:
        return Finding("run_failure", "error", self.node, self.message)
