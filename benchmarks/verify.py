"""What `oi.verify` finds from one example, its false alarms, and its time beside an export.

python -m benchmarks.verify FOLDER [PART...] [NAME...]

The parts are in PARTS, and names pick among a part's models. Plain onnxruntime confirms each alarm.
"""

import sys
from collections import Counter
from functools import partial
from importlib import import_module
from pathlib import Path

import torch

import inspector as oi
from benchmarks import dynamic_zoo, export_peers, zoo
from benchmarks.fresh import cpu_seconds
from tests.export.cases import marked_lines, names_in
from tests.verify.traced import PROGRAMS, is_right_on

ONE_THREAD = oi.Runtime(threads=1)
torch.set_num_threads(1)  # a second thread spins, and that counts as CPU time


def traced(folder, names):
    """Small programs, through the legacy exporter."""
    counts = dict.fromkeys(("wrong", "found", "line named", "right", "false alarms"), 0)
    for name in names or PROGRAMS:
        program = PROGRAMS[name]
        path = program.export(folder / f"{name}.onnx")
        module, example = program.build()
        found = oi.verify(path, module, example)
        if program.frozen_lines:
            counts["wrong"] += 1
            counts["found"] += found.verdict != "match" and not is_right_on(path, module, found.inputs)
            counts["line named"] += bool(found.source and found.source.line in program.frozen_lines)
        else:
            counts["right"] += 1
            counts["false alarms"] += found.verdict != "match" or any(f.severity != "info" for f in found.findings)
        print(f"{name:36} {found.verdict:9} {found.source or ''} {found.condition or ''}", flush=True)
    print(counts)


def legacy_exports(package, folder, names):
    """Each export case whose legacy file is right on its example, and whether it is right on all its calls."""
    for name in names or names_in(package):
        source, path = import_module(f"{package}.{name}"), folder / f"{name}.onnx"
        call, _ = export_peers.example(source.build())
        outcome = export_peers.try_peer("legacy", source.build(), path)
        if outcome != "fails" and export_peers.judge(path, source.build().module, [call]) == "right":
            yield source, path, call, outcome == "right"


def programs(package, folder, names):
    """From one example. `oi.repair` then gets each file that fails, and plain onnxruntime judges it on all calls."""
    counts = Counter()
    for source, path, call, is_right in legacy_exports(package, folder, names):
        found, case = oi.verify(path, source.build().module, [call], runtime=ONE_THREAD), source.build()
        facts = {"right" if is_right else "wrong": True}
        if found.verdict != "match":
            is_confirmed = export_peers.judge(path, case.module, [found.inputs]) != "right"
            facts["FALSE ALARM" if not is_confirmed else "found elsewhere" if is_right else "found"] = True
            facts["line named"] = not is_right and str(found.source) in marked_lines(source)
            if (repair := oi.repair(found)).fixed:
                judged = export_peers.judge(repair.model.save(path), case.module, case.samples + case.unseen)
                facts[f"repaired, and {judged}"] = True
            else:
                print(repair.summary)
        counts.update(fact for fact in facts if facts[fact])
        print(f"{path.stem:36} {[fact for fact in facts if facts[fact]]} {found.source} {found.condition}", flush=True)
    print(dict(counts))


def real(folder, names, exporter):
    """The zoo with dynamic axes. The export is timed only where its file is not in the folder yet."""
    for name in names or zoo.NAMES:
        module, example = zoo.build(name)
        start = cpu_seconds()
        path = dynamic_zoo.export(name, exporter, folder)
        exported = cpu_seconds()
        found = oi.verify(path, module, example, runtime=ONE_THREAD)
        summary, warnings = found.summary, [f.rule for f in found.findings if f.severity != "info"]
        seconds = cpu_seconds() - exported
        print(f"{name} ({exporter}): export {exported - start:.1f} s, verify {seconds:.1f} s of CPU, {warnings}")
        print(f"{found.verdict}: {summary}\n", flush=True)


PARTS = {
    "traced": traced,
    "programs": partial(programs, "tests.export.cases"),
    "unseen-programs": partial(programs, "tests.export.unseen"),
    "dynamo": lambda folder, names: real(folder, names, "dynamo"),
    "legacy": lambda folder, names: real(folder, names, "legacy"),
}

if __name__ == "__main__":
    target, *words = sys.argv[1:]
    Path(target).mkdir(parents=True, exist_ok=True)
    for part in [word for word in words if word in PARTS] or PARTS:
        PARTS[part](Path(target), [word for word in words if word not in PARTS])
