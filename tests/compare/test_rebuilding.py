"""Repairs that export the recorded calls again, and the promise that a repair does no harm."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import inspector as oi
from benchmarks.injector import faults
from tests.compare import networks
from tests.compare.support import Lambda


def stack(step, layers):
    def forward(m, x):
        for layer in m.layers:
            x = step(layer(x))
        return x

    return Lambda(forward, layers=layers)


def rotated(x):
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1).tanh() + x


def interleaved(x):
    return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2).tanh() + x


STEPS = {
    "rotation": (rotated, interleaved),
    "norm": (lambda x: x * (x.square().mean(-1, True) + 1e-5).rsqrt(), lambda x: F.layer_norm(x, (8,))),
    "shift": (lambda x: x + F.pad(x, (0, 0, 1, 0))[:, :-1].sin(), lambda x: x + x.roll(1, 1).sin()),
    "positions": (lambda x: x * (torch.arange(x.shape[1])[:, None] + 1.0).log1p(), lambda x: x * x.abs().sqrt()),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STEPS)
def test_every_instance_of_a_fault_with_no_entry_in_a_table_is_mended_at_all_sizes(name, exported, tmp_path):
    layers, x = nn.ModuleList(nn.Linear(8, 8) for _ in range(3)), torch.randn(2, 5, 8)
    right, wrong = (stack(step, layers) for step in STEPS[name])
    model = exported(wrong, (x,), input_names=["x"], dynamic_axes={"x": {0: "batch", 1: "length"}})
    repair = oi.repair(oi.compare(model, right, x))
    assert repair.fixed, repair
    editor = oi.Editor(model)
    editor.apply(repair.edits)
    editor.save_recipe(tmp_path / "recipe.json")
    replayed = oi.Editor(model)
    replayed.apply(oi.load_recipe(tmp_path / "recipe.json"))
    other = torch.randn(3, 17, 8) * 4
    (actual,) = oi.run(replayed.model, other).values()
    np.testing.assert_allclose(actual, right(other).detach(), rtol=1e-3, atol=1e-4)


def error_of(model, module, x):
    try:
        (actual,) = oi.run(model, x).values()
    except oi.InspectorError:
        return np.inf
    expected = module(x).detach().numpy()
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected) if actual.shape == expected.shape else np.inf
    return np.inf if np.isnan(error) else error


def test_no_repair_makes_an_output_worse_on_fresh_inputs(exported):
    module, (x,) = networks.build("segmenter")
    healthy, repaired = oi.compare(exported(module, (x,)), module, x * 0.01), 0  # small inputs let more guesses fit
    for _, fault in zip(range(12), faults(healthy.model, 11)):
        repair = oi.repair(healthy.rerun(fault.model))
        repaired += bool(repair.edits)
        for scale in (1e-3, 1, 100) if repair.edits else ():
            fresh = torch.randn_like(x) * scale
            assert error_of(repair.model, module, fresh) <= max(error_of(fault.model, module, fresh), 1e-4), fault.text
    assert repaired >= 8
