"""onnxruntime's profile events as the time of each kernel in each run."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

_SUFFIX = "_kernel_time"


class Launch(NamedTuple):
    kernel: str
    run: int
    start: int  # microseconds
    duration: int


@dataclass(frozen=True, eq=False)
class Timings:
    run_starts: Sequence[int]  # microseconds
    run_seconds: np.ndarray
    seconds: dict[str, np.ndarray]  # by kernel, then by run. An If or a Loop has only what its body does not
    ops: dict[str, str]
    launches: Sequence[Launch]


def read_events(events: Sequence[dict[str, Any]]) -> Timings:
    runs: list[dict[str, Any]] = []
    launches, ops = [], {}
    for event in events:
        if event.get("name") == "model_run":
            runs.append(event)
        elif event.get("cat") == "Node" and event["name"].endswith(_SUFFIX):
            kernel = event["name"].removesuffix(_SUFFIX)
            ops[kernel] = event["args"].get("op_name", "")
            launches.append(Launch(kernel, len(runs), event["ts"], event["dur"]))
    launches = [launch for launch in launches if launch.run < len(runs)]
    seconds = {kernel: np.zeros(len(runs)) for kernel in ops}
    # An event is written when it ends, so those of a body come just before their owner's.
    unowned: list[Launch] = []
    for launch in launches:
        own = launch.duration
        if ops[launch.kernel] in ("If", "Loop", "Scan", "BeamSearch", "GreedySearch", "Sampling"):
            while unowned and unowned[-1].start >= launch.start:
                own -= unowned.pop().duration
        unowned.append(launch)
        seconds[launch.kernel][launch.run] += max(own, 0) / 1e6
    return Timings([run["ts"] for run in runs], np.array([run["dur"] / 1e6 for run in runs]), seconds, ops, launches)


def as_one_kernel(name: str, seconds: Sequence[float]) -> Timings:
    """Whole runs on a runtime that does not say what happens inside them."""
    durations = [round(each * 1e6) for each in seconds]
    starts = [0, *accumulate(durations)][:-1]
    launches = [Launch(name, run, *times) for run, times in enumerate(zip(starts, durations))]
    return Timings(starts, np.array(seconds), {name: np.array(seconds)}, {name: name}, launches)
