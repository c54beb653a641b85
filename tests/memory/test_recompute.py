import copy
import io
import json
import random
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint, checkpoint_sequential
from torch.utils.flop_counter import FlopCounterMode

import inspector as oi
from benchmarks.allocations import allocator_peak, training_peak
from tests.memory.networks import NETWORKS, Branching, Residual, repeated
from tests.support import parse


def images(batch=8):
    return torch.randn(batch, 4, 16, 16, generator=torch.Generator().manual_seed(batch))


def train(module, x, steps=2):
    """Everything that training leaves behind."""
    torch.manual_seed(1)
    random.seed(1)
    losses = []
    for _ in range(steps):
        loss = sum(output.square().mean() for output in tree_leaves(module(x)))
        loss.backward()
        losses.append(loss.detach())
    gradients = {name: parameter.grad for name, parameter in module.named_parameters()}
    return losses, gradients, module.state_dict(), torch.rand(1), random.random()


def assert_trains_alike(plan, module, x):
    plain, wrapped = copy.deepcopy(module), plan.apply(copy.deepcopy(module))
    torch.testing.assert_close(train(wrapped, x), train(plain, x), rtol=0, atol=0)


def mlp(depth=16, width=64):
    return repeated(lambda: nn.Sequential(nn.Linear(width, width), nn.ReLU()), depth)


@pytest.mark.parametrize("name", NETWORKS)
def test_every_plan_trains_to_the_same_bits_at_any_batch(name):
    torch.manual_seed(0)
    module = NETWORKS[name]()
    plan = oi.plan_recompute(module, images())
    assert plan.peak_bytes < 0.8 * plan.plain_bytes
    assert 0 < plan.extra_compute <= 1
    assert_trains_alike(plan, module, images())
    assert_trains_alike(plan.with_budget((plan.peak_bytes + plan.plain_bytes) / 2), module, images(3))


@pytest.mark.parametrize("name", ["residual", "dense", "unet", "decoder", "encoder", "custom function", "assignments"])
def test_predicted_peaks_are_those_of_a_real_step(name):
    module, x = NETWORKS[name](), images(32)

    def loss(result):
        return sum(output.square().mean() for output in tree_leaves(result))

    least = oi.plan_recompute(module, x, loss=loss)
    for budget in (least.plain_bytes, (least.plain_bytes + least.peak_bytes) // 2, least.peak_bytes):
        plan = least.with_budget(budget)
        wrapped = plan.apply(module)
        measured = training_peak(module, lambda wrapped=wrapped: loss(wrapped(x)).backward())
        assert plan.peak_bytes == pytest.approx(measured, rel=0.02)


def test_the_allocator_agrees():
    module, x = mlp(), torch.randn(2048, 64)
    plan = oi.plan_recompute(module, x, loss=torch.sum)
    for variant, predicted in ((module, plan.plain_bytes), (plan.apply(module), plan.peak_bytes)):
        measured = training_peak(module, lambda variant=variant: variant(x).sum().backward(), allocator_peak)
        assert predicted == pytest.approx(measured, rel=0.05)


def test_layerdrop_is_planned_with_every_layer():
    class Dropping(nn.Sequential):
        def forward(self, x):
            for layer in self:
                x = x if torch.rand([]) < 0.5 else layer(x)
            return x

    with torch.device("meta"):
        plans = [oi.plan_recompute(module, torch.empty(4096, 64)) for module in (Dropping(*mlp()), mlp())]
    assert plans[0].plain_bytes == plans[1].plain_bytes
    assert_trains_alike(plans[0], Dropping(*mlp()), torch.randn(4, 64))


def test_plain_training_holds_one_activation_per_layer():
    plan = oi.plan_recompute(mlp(), torch.empty(4096, 64))
    layer = 4096 * 64 * 4
    assert plan.plain_bytes == pytest.approx((16 + 2) * layer, rel=0.01)  # and two gradients
    assert plan.weight_bytes == plan.weight_gradient_bytes == 16 * (64 * 64 + 64) * 4


def test_memory_grows_with_the_root_of_the_depth():
    with torch.device("meta"):
        shallow, deep = (oi.plan_recompute(mlp(depth), torch.empty(4096, 64)) for depth in (16, 144))
    assert deep.plain_bytes > 8 * shallow.plain_bytes
    assert deep.peak_bytes < 3 * shallow.peak_bytes


def test_thinning_out_the_cuts_keeps_the_narrow_ones(monkeypatch):
    module = repeated(lambda: nn.Sequential(nn.Linear(16, 128), nn.ReLU(True), nn.Linear(128, 16)), 24)
    full = oi.plan_recompute(module, torch.empty(4096, 16))
    monkeypatch.setattr("inspector._memory.segments.MOST_CUTS", 26)
    assert oi.plan_recompute(module, torch.empty(4096, 16)).peak_bytes <= 1.1 * full.peak_bytes


def test_beats_equal_segments_where_sizes_differ():
    widths = [512] * 6 + [32] * 18
    module = nn.Sequential(*(nn.Sequential(nn.Linear(a, b), nn.Tanh()) for a, b in zip([8, *widths], widths)))
    x = torch.randn(512, 8)
    wrapped = oi.plan_recompute(module, x).apply(module)
    equal = [
        training_peak(module, lambda n=n: checkpoint_sequential(module, n, x, use_reentrant=False).sum().backward())
        for n in (2, 4, 8, 12, 24)
    ]
    assert training_peak(module, lambda: wrapped(x).sum().backward()) < min(equal)


def test_nothing_runs_more_than_twice():
    module, x, calls = mlp(), torch.randn(512, 64), Counter()
    plan = oi.plan_recompute(module, x)
    for layer in module:
        layer[0].register_forward_pre_hook(lambda layer, _: calls.update([layer]))
    with FlopCounterMode(display=False) as counter:
        plan.apply(module)(x).sum().backward()
    assert set(calls.values()) == {1, 2}
    products = counter.get_total_flops() / (2 * 512 * 64 * 64)
    assert (products - (3 * 16 - 1)) / 16 == pytest.approx(plan.extra_compute, abs=0.05)


def test_a_budget_picks_the_cheapest_plan_that_fits():
    x = torch.empty(4096, 64)
    least = oi.plan_recompute(mlp(), x)
    curve = least.curve()
    assert curve.peak_bytes.is_monotonic_decreasing and curve.extra_compute.is_monotonic_increasing
    budget = (least.plain_bytes + least.peak_bytes) // 2
    plan = oi.plan_recompute(mlp(), x, budget=budget)
    assert plan.peak_bytes <= budget
    assert plan.extra_compute == curve[curve.peak_bytes <= budget].extra_compute.min() < least.extra_compute
    assert plan.to_frame().extra_compute.sum() == pytest.approx(plan.extra_compute)
    assert least.with_budget(least.plain_bytes).to_frame().empty
    with pytest.raises(oi.InspectorError, match=f"lowest peak .*{least.peak_bytes:,} bytes"):
        least.with_budget(least.peak_bytes - 1)


def test_a_plan_made_on_the_meta_device_applies_to_real_weights():
    with torch.device("meta"):
        huge = oi.plan_recompute(Residual(), torch.empty(1 << 24, 4, 16, 16))
    assert huge.plain_bytes > 1 << 40
    assert_trains_alike(huge, Residual(), images())


@pytest.mark.parametrize("name", ["residual", "python state", "branching"])
def test_planning_changes_nothing(name):
    module, x = NETWORKS[name]().eval(), images().requires_grad_()
    before, states = copy.deepcopy(module), (torch.get_rng_state(), random.getstate())
    assert "eval mode" in oi.plan_recompute(module, x).notes[-1]
    assert torch.equal(torch.get_rng_state(), states[0]) and random.getstate() == states[1]
    assert x.grad is None and all(parameter.grad is None for parameter in module.parameters())
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
    for part in module.modules():
        assert not (part.training or part._forward_hooks or part._forward_pre_hooks or getattr(part, "calls", 0))


def test_the_applied_module_shares_everything_and_the_original_stays_plain():
    module, x = Residual(), images()
    plan = oi.plan_recompute(module, x)
    wrapped = plan.apply(module)
    assert isinstance(wrapped, Residual) and type(module) is Residual
    assert all(a is b for a, b in zip(wrapped.parameters(), module.parameters(), strict=True))
    assert list(wrapped.state_dict()) == list(module.state_dict())
    peaks = [training_peak(module, lambda m=m: m(x).sum().backward()) for m in (wrapped, module, plan.apply(wrapped))]
    assert peaks[0] == peaks[2] < 0.7 * peaks[1]
    module.eval()
    with torch.no_grad():
        assert not wrapped.training and torch.equal(wrapped(x), module(x))


def test_the_applied_module_can_be_copied_and_saved():
    module, x, file = Residual(), images(), io.BytesIO()
    wrapped = oi.plan_recompute(module, x).apply(module)
    torch.save(wrapped, file)
    file.seek(0)
    expected = training_peak(wrapped, lambda: wrapped(x).sum().backward())
    for variant in (copy.deepcopy(wrapped), torch.load(file, weights_only=False)):
        assert variant.convs[0].weight is not module.convs[0].weight
        assert training_peak(variant, lambda variant=variant: variant(x).sum().backward()) == expected


def test_autocast_two_forwards_and_a_second_backward():
    module = Residual()
    plan = oi.plan_recompute(module, images())
    results = []
    for variant in (copy.deepcopy(module), plan.apply(copy.deepcopy(module))):
        torch.manual_seed(0)
        x = images().requires_grad_()
        with torch.autocast("cpu"):
            loss = variant(x).sum() * variant(images(3)).sum()
        variant.eval()  # the repeat must run in the mode of the forward pass
        loss.backward(retain_graph=True)
        results.append((torch.autograd.grad(loss, x), variant.convs[0].weight.grad, variant.state_dict()))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_forward_pass_that_raises_leaves_no_checkpoint_open():
    module = Residual()
    wrapped = oi.plan_recompute(module, images()).apply(module)
    with pytest.raises(RuntimeError, match="channels"):
        wrapped(torch.zeros(1, 5, 4, 4))
    x = torch.ones(1, requires_grad=True)
    (x * x).backward()
    assert x.grad == 2 and not module.relu._forward_hooks


def test_an_input_changed_before_backward_is_refused():
    module, x = mlp(), torch.randn(512, 64)
    loss = oi.plan_recompute(module, x).apply(module)(x).sum()
    x.zero_()
    with pytest.raises(oi.InspectorError, match="changed in place"):
        loss.backward()


def test_inputs_by_name_and_as_arrays():
    module = Residual(4)
    ways = (images(), {"x": images()}, {"onnx_name": images()}, (images().numpy(),))
    plans = [oi.plan_recompute(module, given) for given in ways]
    assert len({plan.peak_bytes for plan in plans}) == 1


class Checkpointed(Residual):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: oi.plan_recompute(Residual()), "needs example inputs"),
        (lambda: oi.plan_recompute(Residual(), torch.zeros(2, 5, 4, 4)), "fails on these inputs"),
        (lambda: oi.plan_recompute(Residual(), images(), budget="a lot"), "number of bytes"),
        (lambda: oi.plan_recompute(Residual().requires_grad_(False), images()), "nothing to train"),
        (lambda: oi.plan_recompute(Branching().to("meta"), images()), "real weights"),
        (lambda: oi.plan_recompute(nn.LazyLinear(3), images()), "lazy"),
        (lambda: oi.plan_recompute(torch.compile(Residual(), backend="eager"), images()), "compiled or scripted"),
        (lambda: oi.plan_recompute(Checkpointed(), images()), "already runs under"),
        (lambda: oi.plan_recompute(Residual(), images()).apply(mlp()), "another module"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(oi.InspectorError, match=message):
        call()


def test_an_onnx_model_gives_the_curve_of_its_module_as_an_estimate():
    body = "".join(f"m{i} = MatMul(x{i}, w)\nx{i + 1} = Relu(m{i})\n" for i in range(16))
    model = parse(f"g (float[4096, 64] x0) => (float[4096, 64] x16) {{{body}}}", w=np.ones((64, 64), np.float32))
    estimate, measured = oi.plan_recompute(model), oi.plan_recompute(mlp(), torch.empty(4096, 64))
    assert estimate.plain_bytes == pytest.approx(measured.plain_bytes, rel=0.1)
    assert estimate.peak_bytes == pytest.approx(measured.peak_bytes, rel=0.15)
    assert estimate.is_estimate and not measured.is_estimate
    assert repr(estimate).startswith("Estimate") and "estimate" in estimate._repr_html_()
    assert "kept" in set(estimate._overlay()) and len(estimate._overlay()) == 32
    assert json.loads(json.dumps(estimate.to_dict(), allow_nan=False))["peak_bytes"] == estimate.peak_bytes
    with pytest.raises(oi.InspectorError, match="cannot be applied"):
        estimate.apply(mlp())
