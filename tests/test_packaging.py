"""The lists of requirements agree with each other, and no modules import each other in a circle."""

import graphlib
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
DEPENDENCIES = [Requirement(line) for line in PROJECT["dependencies"]]


def requirements_in(name):
    lines = (ROOT / name).read_text(encoding="utf-8").splitlines()
    return [Requirement(line) for line in lines if line and not line.startswith("#")]


def test_the_list_for_other_builds_of_onnxruntime_lacks_only_onnxruntime():
    expected = [requirement for requirement in DEPENDENCIES if requirement.name != "onnxruntime"]
    assert requirements_in("requirements-no-runtime.txt") == expected
    assert len(expected) == len(DEPENDENCIES) - 1


@pytest.mark.parametrize("dependency", DEPENDENCIES, ids=lambda requirement: requirement.name)
def test_the_oldest_environment_has_each_lower_bound(dependency):
    pinned = {requirement.name: requirement for requirement in requirements_in("tests/environments/oldest.txt")}
    (lowest,) = (Version(clause.version) for clause in dependency.specifier if clause.operator == ">=")
    if dependency.name in ("netron", "pygraphviz"):  # an export environment has neither, so they come with us
        assert dependency.name not in pinned
    else:
        (tested,) = (Version(clause.version) for clause in pinned[dependency.name].specifier)
        assert tested >= lowest and tested.release[:2] == lowest.release[:2]


def test_there_is_no_circle_of_imports():
    """Imports inside functions count too. import-linter checks the folders, and this checks each module."""
    grimp = pytest.importorskip("grimp")
    graph = grimp.build_graph("inspector", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(f"These modules import each other: {' <- '.join(error.args[1])}", pytrace=False)
