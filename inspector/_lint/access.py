"""What the views and fronts need of lint's result besides its public members."""

from inspector._core.findings import Finding
from inspector._lint.result import Lint


def findings_by_rule(result: Lint) -> dict[str, list[Finding]]:
    return result._by_rule()
