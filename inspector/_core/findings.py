"""What every analysis reports."""

from dataclasses import dataclass
from typing import Any, Literal

from inspector._core.edits import Edit

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


@dataclass(frozen=True)
class Finding:
    """One thing that is invalid ("error"), may give wrong results ("warning") or is waste ("info")."""

    rule: str
    severity: Severity
    node: str | None
    message: str
    fix: tuple[Edit, ...] = ()
    changes_outputs: bool | None = None  # whether the fix moved the outputs; None where that was not measured

    def __str__(self) -> str:
        return f"{self.severity} [{self.rule}] {self.message}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "rule": self.rule,
            "severity": self.severity,
            "node": self.node,
            "message": self.message,
            "fix": [edit.to_dict() for edit in self.fix],
            "changes_outputs": self.changes_outputs,
        }
