"""Training memory with `oi.plan_recompute`, beside plain training and the best `checkpoint_sequential`.

    python -m benchmarks.recompute [--real]

The first table is measured on the meta device, by a count of live tensors that shares no code with the planner.
With --real, the second compares predictions with real steps at batch 8.
"""

import sys
import time

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint_sequential

import inspector as oi
from benchmarks.allocations import allocator_peak, training_peak
from benchmarks.networks import DenseBlock, densenet121, resnet

MIB = 1024**2
NETWORKS = {"ResNet-50": lambda: resnet(50), "DenseNet-121": densenet121, "ResNet-1001": lambda: resnet(1001)}


class Concatenating(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return torch.cat([x, self.layer(x)], 1)


def blocks(network):
    """The longest chain that checkpoint_sequential can cut: every bottleneck or dense layer on its own."""
    chain = []
    for name, part in network.named_children():
        if isinstance(part, DenseBlock):
            chain += map(Concatenating, part.layers)
        else:
            chain += part if name.startswith("layer") else [part]
    return chain


def peak(network, forward, x, **options):
    return training_peak(network, lambda: forward(x).square().sum().backward(), **options)


def equal_segments(network, x):
    """The least peak, and its number of segments. Of a long chain, five counts around the best are tried."""
    chain = blocks(network)
    counts = (
        {len(chain) // size for size in range(1, len(chain) // 2 + 1)} if len(chain) < 100 else (18, 37, 55, 67, 83)
    )
    return min(
        (peak(network, lambda x, n=n: checkpoint_sequential(chain, n, x, use_reentrant=False), x), n) for n in counts
    )


def on_meta():
    print("| network | batch | plain | best equal segments | plan, predicted | plan, measured | extra | planning |")
    for name, batch in (("ResNet-50", 32), ("ResNet-50", 64), ("DenseNet-121", 32), ("ResNet-1001", 32)):
        with torch.device("meta"):
            network, x = NETWORKS[name](), torch.empty(batch, 3, 224, 224)
        start = time.process_time()
        plan = oi.plan_recompute(network, x)
        seconds = time.process_time() - start
        equal, count = equal_segments(network, x)
        print(
            f"| {name} | {batch} | {plan.plain_bytes / MIB:,.0f} | {equal / MIB:,.0f} ({count}) "
            f"| {plan.peak_bytes / MIB:,.0f} | {peak(network, plan.apply(network), x) / MIB:,.0f} "
            f"| {plan.extra_compute:.0%} | {seconds:.1f} s |",
            flush=True,
        )


def for_real():
    print("| network | plan | predicted | live tensors | allocator | step time against plain |")
    for name in ("ResNet-50", "DenseNet-121"):
        network, x = NETWORKS[name](), torch.randn(8, 3, 224, 224)
        least, seconds = oi.plan_recompute(network, x), []
        for label, budget in (("plain", least.plain_bytes), ("half", least.plain_bytes // 2), ("least", None)):
            plan = least.with_budget(budget)
            wrapped = plan.apply(network)
            tensors = peak(network, wrapped, x)
            start = time.process_time()
            allocated = peak(network, wrapped, x, measure=allocator_peak)
            seconds.append(time.process_time() - start)
            print(
                f"| {name} | {label} | {plan.peak_bytes / MIB:,.0f} | {tensors / MIB:,.0f} | {allocated / MIB:,.0f} "
                f"({plan.peak_bytes / allocated - 1:+.1%}) | {seconds[-1] / seconds[0]:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    for_real() if "--real" in sys.argv else on_meta()
