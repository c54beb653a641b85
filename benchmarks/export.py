"""What `oi.export` gets right, judged by plain onnxruntime on calls that it has not seen, and what it costs.

python -m benchmarks.export FOLDER PART [--peers] [NAME...]

The parts are in PARTS, and names pick among a part's models. With --peers, the other exporters get each model too.
"""

import random
import sys
from collections import Counter
from functools import partial
from importlib import import_module
from pathlib import Path

import torch

import inspector as oi
from benchmarks import export_peers
from benchmarks.fresh import cpu_seconds
from tests.export.cases import marked_lines, names_in

ONE_THREAD = oi.Runtime(threads=1)
torch.set_num_threads(1)  # a second thread spins, and that counts as CPU time


def judged(build, path):
    """The export, what plain onnxruntime says of its file, and the CPU seconds that it took."""
    case, start = build(), cpu_seconds()
    path.unlink(missing_ok=True)
    done = oi.export(case.module, case.samples, path, runtime=ONE_THREAD)
    seconds, case = cpu_seconds() - start, build()
    return done, export_peers.judge(path, case.module, case.samples + case.unseen) if done.path else "no file", seconds


def programs(package, folder, names, with_peers):
    counts = Counter()
    for name in names or names_in(package):
        source = import_module(f"{package}.{name}")
        done, outcome, seconds = judged(source.build, folder / f"{name}.onnx")
        marked, named = marked_lines(source), {str(each.source) for each in done.obstacles}
        is_named = bool(marked & named) if marked else not named
        counts.update([outcome if source.build().possible else f"impossible: {outcome}", *["line named"] * is_named])
        peers = [peer for peer in export_peers.PEERS if peer != "transformers_own"] * with_peers
        right = [peer for peer in peers if export_peers.try_peer(peer, source.build(), folder / "peer.onnx") == "right"]
        counts.update(right)
        lines = f"line {'named' if is_named else 'MISSED'}, {len(named - marked)} unmarked"
        print(f"{name:32} {outcome:9} {lines:24} {seconds:5.1f} s", *right, flush=True)
        if outcome != "right":
            print(done)
    print(dict(counts))


def verified(path, case):
    """What `oi.verify` says of a file that is right on the case's calls. Plain onnxruntime judges an alarm."""
    found = oi.verify(path, case.module, case.samples, runtime=ONE_THREAD)
    if found.verdict == "match":
        return "match"
    print(found.summary)
    return "FALSE ALARM" if export_peers.judge(path, case.module, [found.inputs]) == "right" else "true alarm"


def architectures(first, count, folder, names, with_peers):
    """Those of transformers that can be shrunk, in a seeded order, from the place `first` on."""
    from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

    from benchmarks.export_architectures import build

    counts, order = Counter(), random.Random(0).sample(sorted(MODEL_MAPPING_NAMES), len(MODEL_MAPPING_NAMES))
    for name in names or order[first:]:
        try:
            case = build(name)
        except Exception:
            continue
        done, outcome, seconds = judged(partial(build, name), folder / "architecture.onnx")
        peer = export_peers.try_peer("transformers_own", case, folder / "peer.onnx") if with_peers else ""
        counts.update(["architectures", outcome, *[f"transformers: {peer}"] * with_peers])
        if peer == "right":
            counts[f"verify on its file: {verified(folder / 'peer.onnx', case)}"] += 1
        print(f"{name:32} {outcome:9} {len(done.obstacles):2} obstacles {seconds:5.1f} s  {peer}", flush=True)
        if outcome != "right":
            print(done)
        if counts["architectures"] == count:
            break
    print(dict(counts))


PARTS = {
    "programs": partial(programs, "tests.export.cases"),
    "unseen-programs": partial(programs, "tests.export.unseen"),
    "tuned-architectures": partial(architectures, 0, 40),
    "architectures": partial(architectures, 200, 60),
}

if __name__ == "__main__":
    target, part, *words = sys.argv[1:]
    Path(target).mkdir(parents=True, exist_ok=True)
    PARTS[part](Path(target), [word for word in words if word != "--peers"], "--peers" in words)
