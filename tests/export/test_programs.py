"""Each program gives a file that is right on calls that the export has not seen."""

import pytest

from tests.export import branches, escapes, loops, python_features
from tests.export.support import assert_right, needs_tracer, traced

pytestmark = [needs_tracer, pytest.mark.filterwarnings("ignore")]
PROGRAMS = [*branches.PROGRAMS, *loops.PROGRAMS, *escapes.PROGRAMS, *python_features.PROGRAMS]


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda each: each.name)
def test_the_file_is_right_and_the_marked_lines_are_named(program):
    module, calls = program.build()
    attempt = traced(module, calls[:2])
    assert attempt.model, [each.message for each in attempt.obstacles if not each.solved]
    assert_right(attempt.model, module, calls)
    lines = {each.line.number for each in attempt.obstacles}
    if program.marked_lines or "no_obstacle" in program.name:
        assert lines == program.marked_lines
