"""No mutant passes and no healthy file is blamed, in each precision and on each route. The benchmark runs many more."""

from contextlib import suppress

import pytest

import inspector as oi
from tests.verdict.mutants import PRECISIONS, pair
from tests.verdict.routes import ROUTES, evaluate_tells_apart

INT4 = pytest.mark.needs(onnxruntime="1.22", reason="its 4-bit quantiser had another name")


def telling_pairs(folder, precision, first, count):
    """Those whose healthy file is close, and whose mutant is far off."""
    telling = []
    for seed in range(first, first + 40):
        with suppress(RuntimeError):  # onnxruntime's quantiser refuses a few of the networks
            telling += [each for each in [pair(seed, folder, precision)] if each.is_healthy and each.is_faulty]
        if len(telling) == count:
            return telling
    raise AssertionError(f"only {len(telling)} pairs tell")


@pytest.mark.slow
@pytest.mark.parametrize("precision", [pytest.param(p, marks=[INT4] * (p == "int4")) for p in PRECISIONS])
def test_each_precision(precision, tmp_path):
    for each in telling_pairs(tmp_path, precision, 7 * PRECISIONS.index(precision), 2):
        healthy, mutant = (oi.compare(path, each.network, each.samples[0]) for path in (each.healthy, each.mutant))
        assert (healthy.verdict, mutant.verdict) == ("match", "mismatch"), each.label
        assert mutant.culprit and mutant.cause not in ("quantization", "rounding", "precision"), each.label
        assert evaluate_tells_apart(each), each.label


@pytest.mark.parametrize("route", ROUTES)
def test_each_route(route, tmp_path):
    number = ROUTES.index(route)
    (each,) = telling_pairs(tmp_path, ("static", "dynamic", "float16")[number % 3], 100 + 5 * number, 1)
    assert route(each, each.healthy), each.label
    assert not route(each, each.mutant), each.label
