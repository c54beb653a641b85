"""What the views and fronts need of memory plans besides their public members."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from inspector._memory.plan import MemoryPlan
from inspector._memory.recompute import RecomputePlan
from inspector._model.model import Model

if TYPE_CHECKING:
    import pandas as pd


class StepMemory(NamedTuple):
    """The bytes alive at each operation of a training step."""

    plain: np.ndarray
    planned: np.ndarray
    forward: int  # how many of the operations are the forward pass


def live_bytes(plan: MemoryPlan) -> np.ndarray:
    """The bytes alive at each position in run order."""
    return plan._live


def step_memory(plan: RecomputePlan) -> StepMemory:
    timeline = plan._timeline
    return StepMemory(timeline.simulate(())[0], timeline.simulate(plan._chosen.segments)[0], timeline.step.forward)


def recomputation_overlay(plan: RecomputePlan, model: Model) -> pd.Series:
    """Whether each node of the module's export is kept or recomputed."""
    return plan._overlay(model)
