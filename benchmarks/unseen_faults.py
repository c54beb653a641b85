"""Verdict, node, cause and repair on faults that do not come from the table of repairs, and on healthy exports.

python -m benchmarks.unseen_faults BATCH [CASE ...]
"""

import argparse
import importlib
import tempfile
import time
from pathlib import Path

import pandas as pd

import inspector as oi


def score(case):
    result = oi.compare(case.path, case.module, case.args)
    if case.verdict == "match":
        alarms = [finding for finding in result.findings if finding.severity != "info"]
        return {"healthy": 1, "false alarm": result.verdict != "match" or bool(alarms)}, repr(result)
    repair, right = oi.repair(result), result.cause in (case.cause, *case.also)
    row = {
        "faulty": 1,
        "wrong match": result.verdict == "match",
        "verdict": result.verdict == case.verdict,
        "node": result.verdict != "match" and result.culprit in (case.culprits or {None}),
        "cause": right,
        "confidently wrong": not right and result.cause not in ("unknown", "none"),
        "repairable": case.repairable,
        "repaired": case.repairable and repair.fixed and bool(repair.edits),
    }
    return row, f"wanted {case.verdict}, {case.cause}, {sorted(case.culprits)[:8]}\n{result!r}\n{repair.summary[-400:]}"


def is_right(row):
    if "healthy" in row:
        return not row["false alarm"]
    return row["verdict"] and row["node"] and row["cause"] and row["repaired"] == row["repairable"]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("batch", type=int)
    parser.add_argument("cases", nargs="*")
    options, rows = parser.parse_args(), []
    cases = importlib.import_module(f"benchmarks.faults.batch{options.batch}").CASES
    for name in options.cases or cases:
        with tempfile.TemporaryDirectory() as folder:
            case, start = cases[name](Path(folder)), time.perf_counter()
            try:
                row, text = score(case)
            except Exception as error:  # a crash is a miss, and the batch goes on
                misses = dict.fromkeys(("verdict", "node", "cause", "repaired"), False)
                faulty = {"faulty": 1, "repairable": case.repairable, **misses}
                row, text = {"healthy": 1, "false alarm": True} if case.verdict == "match" else faulty, repr(error)
        rows.append(row)
        print(f"{'right' if is_right(row) else 'MISSED'} {name} ({time.perf_counter() - start:.0f} s)", flush=True)
        if not is_right(row):
            print(f"    {row}\n{text}".replace("\n", "\n    "), flush=True)
    print(pd.DataFrame(rows).astype(float).sum().astype(int).to_dict())


if __name__ == "__main__":
    main()
