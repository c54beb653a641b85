"""Exports with known faults that do not come from the table of repairs, and healthy exports that tempt a false alarm.

Each batch (`batch1`, `batch2`, `batch3`) has `CASES`, a dict from a name to a function that writes a model into a
folder and returns a `tools.Labelled`. A batch holds 12 changes to the PyTorch source, 6 faults of an exporter,
5 faults of a converter and 7 healthy models.

The labels are model-labelled, without sight of the diagnosis code or its answers. `python -m benchmarks.faults.confirm`
checks each verdict with plain onnxruntime and PyTorch.
"""
