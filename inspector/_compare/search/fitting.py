"""The last resorts among trials: solving for a number, and handing a suspect the reference's own input."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from inspector._compare.align.suspects import Suspect
from inspector._compare.measure.distance import is_numeric, relative_error, sample
from inspector._compare.search.candidates.constants import scalar_inputs, with_number
from inspector._compare.search.changes import Change, current_value, with_inputs, with_values
from inspector._compare.search.trials import Gain, Lead, Trials
from inspector._core.steps import Step
from inspector._graph.graph import Node
from inspector._graph.schema import attribute_specs
from inspector._graph.types import is_float

_STEPS = 8


def fitted(trials: Trials) -> Lead | None:
    """Gauss-Newton on one float constant or attribute at a time, against the tensor that the reference has next."""
    for suspect in trials.suspects:
        for start, making in _numbers(trials, suspect.node):
            for tensor, target in _targets(trials, suspect) if not trials.exhausted else ():
                number = _solved(trials, start, making, tensor, target)
                # A constant was typed by someone, so the shortest number that works is the likeliest.
                for digits in (2, 4, 8) if number is not None else ():
                    change = making(float(f"{number:.{digits}g}"))
                    if change and (gain := trials.gain_of(change)) and gain.convincing:
                        return Lead(change, gain)
    return None


def _numbers(trials: Trials, node: Node) -> Iterator[tuple[float, Callable[[float], Change | None]]]:
    capture = trials.capture
    for position, old in scalar_inputs(capture, node):
        if is_float(old.dtype) and abs(old.item()) < 1e30:
            yield float(old.item()), partial(with_number, capture, node, position, old)
    for name, spec in attribute_specs(node.op, node.domain, capture.opset(node.domain)).items():
        if spec.kind == "float" and name != "momentum" and (value := current_value(capture, node, name)) is not None:
            yield value, partial(lambda key, number: with_values(capture, node, {key: number}), name)


def _targets(trials: Trials, suspect: Suspect) -> list[tuple[str, np.ndarray]]:
    """Tensors after the suspect, each with the sample that it should probably have: the most alike first."""
    capture, run, scored = trials.capture, trials.evidence.run, list[tuple[float, int, str, np.ndarray]]()
    steps = {trials.pairing.twins.print_of(step): step for step in suspect.nearby[:16] if step.varies}.values()
    blind = not run.steps
    for node in trials.window((suspect.node,), *((10**9, 10**9) if blind else (1, 12))):
        name = node.outputs[0]
        if not is_numeric(value := capture.values.get(name)) or name in capture.fixed:
            continue
        options = [run.value(step) for step in steps if step.size == value.size]
        options += [trials.wrong.get(name)]
        for option in options:
            if is_numeric(option) and option.size == value.size > 0:
                ours, theirs = sample(value), sample(option)
                with np.errstate(all="ignore"):
                    likeness = abs(ours @ theirs) / np.sqrt((ours @ ours) * (theirs @ theirs))
                if likeness > 0.3:
                    scored.append((-round(likeness, 6), len(scored), name, theirs))
    return [(name, target) for _, _, name, target in sorted(scored)[:4]]


def _solved(
    trials: Trials, start: float, making: Callable[[float], Change | None], tensor: str, target: np.ndarray
) -> float | None:
    capture = trials.capture

    def residual(number: float) -> np.ndarray | None:
        if (change := making(number)) is None:
            return sample(capture.values[tensor]) - target
        trials.count += 1
        needed = set(capture.cone(tensor, lambda _: False))
        window = [node for node in trials.window(tuple(change.nodes), 10**9, 10**9) if node in needed]
        value = capture.run(change.applied_to(window), change.constants, [tensor]).values.get(tensor)
        return sample(value) - target if value is not None and value.size == capture.size(tensor) else None

    before, at = start, start * 1.1 if start else 0.1
    old = sample(capture.values[tensor]) - target
    enough = 4 * trials.evidence.precision.floor * float(np.linalg.norm(target))
    for _ in range(_STEPS):
        new = residual(at)
        if new is None or not np.isfinite(new).all():
            at = (at + before) / 2
            continue
        if np.linalg.norm(new) <= enough / 8:
            return at
        slope = (new - old) / (at - before)
        if not 0 < slope @ slope < np.inf:
            break
        step = -float(slope @ new / (slope @ slope))
        if abs(step) <= 1e-4 * abs(at):
            return at + step if np.linalg.norm(new + step * slope) <= enough else None
        before, old, at = at, new, at + (step if (at + step) * at > 0 or abs(step) > 4 * abs(at) else -0.8 * at)
    return at


@dataclass(frozen=True)
class Substitution:
    """The node is right: with the reference's tensor as this input, what follows it matches."""

    node: Node
    tensor: str
    step: Step
    gain: Gain
    permuted: bool  # the two tensors hold the same values in another order
    likeness: float  # their correlation


def substituted(trials: Trials) -> Substitution | None:
    capture, pairing, run = trials.capture, trials.pairing, trials.evidence.run
    spent = 0
    for suspect in sorted(trials.suspects, key=lambda s: capture.positions[s.node]):
        node = suspect.node
        steps = [*suspect.nearby, *pairing.twins.constants_of(suspect.nearby[:4])]
        steps += [run.steps[index] for step in suspect.nearby[:4] for index in step.reads]
        for position, name in enumerate(node.inputs):
            old = capture.value(name) if name and name not in capture.graph.initializers else None
            old = capture.value(name) if old is None and name and (capture.size(name) or 0) < 2**20 else old
            if not is_numeric(old) or old.size < 2 or suspect.tier > 2:
                continue
            own = pairing.confirmed(name)
            options = {pairing.twins.print_of(step): step for step in reversed(steps) if step.size == old.size}
            options.pop(pairing.twins.print_of(own.step) if own else (0, b""), None)
            for step in list(options.values())[::-1][:6]:
                value = run.value(step)
                if value is None or is_float(value.dtype) != is_float(old.dtype) or spent > 120:
                    continue
                spent += 1
                new = value.astype(old.dtype).reshape(old.shape)
                gain = trials.gain_of(with_inputs(capture, node, {position: new}))
                key = sample(new).tobytes()
                # An Add of zeros would hand the reference's tensor on, and prove nothing.
                if gain and gain.convincing and any(sample(twin).tobytes() != key for twin in gain.twins.values()):
                    ours, theirs = (np.sort(array, axis=None).astype(np.float64) for array in (old, new))
                    # Sorted, any two large random tensors are alike, so the margin stays narrow for coarse types too.
                    margin = 8 * pairing.precision.floor if pairing.precision.floor < 1e-4 else 1e-3
                    permuted = relative_error(ours, theirs) <= margin
                    with np.errstate(all="ignore"):
                        likeness = float(np.corrcoef(sample(old), sample(new))[0, 1])
                    return Substitution(node, name, step, gain, permuted, likeness)
    return None
