"""The record of a case, and the builders that the batches share."""

import copy
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import wraps
from types import MethodType

import onnx
import torch
from torch import nn

from tests.compare.cases._case import Case, export, with_statistics


@dataclass(frozen=True)
class Labelled(Case):
    """A case, with the rest of what a score needs."""

    also: frozenset[str] = frozenset()  # other causes that are right too
    repairable: bool = False  # whether an edit of the graph would mend it


def registry():
    """An empty table of cases, and a decorator that seeds a builder and adds it to the table."""
    cases = {}

    def case(build):
        @wraps(build)
        def seeded(folder):
            torch.manual_seed(0)
            return build(folder)

        cases[build.__name__] = seeded
        return seeded

    return cases, case


def faulty(path, module, args, culprits, cause, *also, verdict="mismatch", repairable=True):
    """Label a file that is wrong."""
    return Labelled(path, module, args, verdict, frozenset(culprits), cause, None, frozenset(also), repairable)


def healthy(path, module, args):
    """Label a file that is right."""
    return Labelled(path, module, args, "match")


def rewritten(folder, module, args, at, rewrite, cause, *also, verdict="mismatch", **options):
    """A case whose source was changed before the export. The arguments are those of `located`."""
    path, culprits = located(folder, module, args, at, rewrite, **options)
    return faulty(path, module, args, culprits, cause, *also, verdict=verdict)


def changed(module, at, rewrite):
    """A copy of the module in which `rewrite` replaces the methods that match `at`, such as "layers.*.rotate"."""
    altered = copy.deepcopy(module)
    owners, method = _owners(altered, at)
    for owner in owners if rewrite else ():
        setattr(owner, method, MethodType(rewrite, owner))
    return altered


def located(folder, module, args, at, rewrite=None, *, gap=False, dynamo=False, **options):
    """Export `changed(module, at, rewrite)`. Return the file, and the nodes that the first such method became.

    With `gap`, a step is missing at the method's end, so the nodes on both sides of its result count too. The nodes
    are found by position in a second, marked export, so that the file itself carries no hint.
    """
    marked = changed(module, at, rewrite)
    (owner, *_), method = _owners(marked, at)
    owner.marked = _Marked(getattr(owner, method), gap)
    setattr(owner, method, lambda *values: owner.marked(*values))
    nodes = onnx.load(export(marked, args, folder, dynamo=dynamo, **options)).graph.node
    probes = [n for n in nodes if n.op_type == "Atan"]
    nodes = [n for n in nodes if n.op_type != "Atan"]
    before, after = {n.input[0] for n in probes}, {n.output[0] for n in probes}
    blamed = [_is_marked(n) or before & set(n.output) or (after & set(n.input) and n.op_type != "Shape") for n in nodes]

    path = export(changed(module, at, rewrite), args, folder, dynamo=dynamo, **options)
    plain = onnx.load(path).graph.node
    assert [n.op_type for n in plain] == [n.op_type for n in nodes], "the mark changed the graph"
    return path, frozenset(n.name for n, blame in zip(plain, blamed) if blame)


def _owners(module, at):
    pattern, _, method = at.rpartition(".")
    return [m for name, m in module.named_modules() if fnmatchcase(name, pattern) and hasattr(m, method)], method


class _Marked(nn.Module):
    """Gives a method's nodes a scope of their own. At a gap it adds an Atan, which no case uses, as a probe."""

    def __init__(self, method, gap):
        super().__init__()
        self.method, self.gap = method, gap

    def forward(self, *values):
        result = self.method(*values)
        return result.atan() if self.gap else result


def _is_marked(node):
    scopes = [p.value for p in node.metadata_props if p.key == "namespace"]
    return any("marked" in text for text in (node.name, *scopes))


def dynamic(**axes):
    """Options of the legacy exporter that name the inputs and make these of their axes dynamic."""
    return {"input_names": list(axes), "dynamic_axes": {name: list(free) for name, free in axes.items() if free}}


def nodes_where(path, test):
    """The names of the nodes that pass the test."""
    return frozenset(n.name for n in onnx.load(path).graph.node if test(n))


def trained(module):
    """The module in eval mode, with weights that keep the signal's size and the uneven gains that training leaves."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        elif isinstance(layer, nn.LayerNorm | nn.GroupNorm):
            nn.init.uniform_(layer.weight, 0.5, 1.5)
            nn.init.normal_(layer.bias, std=0.2)
    return with_statistics(module).eval()


def present(*lengths):
    """A boolean mask of sequences that are padded on the right."""
    return torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]


class Between(nn.Module):
    """One step, written inline, between healthy layers. Further inputs go to the step."""

    def __init__(self, stem, step, head):
        super().__init__()
        self.stem, self.step, self.head = stem, step, head
        self.eval()

    def forward(self, x, *others):
        return self.head(self.step(self.stem(x), *others))


class SpelledNorm(nn.Module):
    """A layer norm, or without `centre` an RMS norm, over any axes and in plain operators."""

    def __init__(self, shape, axes, *, centre=True, eps=1e-6):
        super().__init__()
        self.axes, self.centre, self.eps = axes, centre, eps
        self.weight = nn.Parameter(torch.rand(shape) + 0.5)
        self.bias = nn.Parameter(0.2 * torch.randn(shape)) if centre else None

    def forward(self, x):
        if not self.centre:
            return self.weight * (x * torch.rsqrt(x.pow(2).mean(self.axes, keepdim=True) + self.eps))
        x = x - x.mean(self.axes, keepdim=True)
        return x / (x.pow(2).mean(self.axes, keepdim=True) + self.eps).sqrt() * self.weight + self.bias


def split_heads(x, size):
    """(batch, time, heads * size) as (batch, heads, time, size)."""
    return x.reshape(x.shape[0], x.shape[1], -1, size).transpose(1, 2)


def merge_heads(x):
    """The inverse of `split_heads`."""
    return x.transpose(1, 2).flatten(2)
