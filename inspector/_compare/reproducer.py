"""The smallest part of a model that fails, in the layout of ONNX's own test data."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto
from onnx.numpy_helper import from_array

from inspector._compare.diagnose.explanation import Explanation
from inspector._compare.measure.capture import Capture
from inspector._compare.measure.distance import nonfinite_counts
from inspector._compare.measure.evidence import Evidence, Reports
from inspector._compare.measure.outputs import judge
from inspector._compare.measure.tolerance import Tolerance
from inspector._core.errors import InspectorError
from inspector._files.atomic import cannot_write, user_path, write_atomically
from inspector._graph.document import Document
from inspector._graph.graph import Graph, Node, copied
from inspector._graph.types import TensorType
from inspector._model.model import Model


def save_reproducer(
    evidence: Evidence, explanation: Explanation | None, reports: Reports, folder: str | os.PathLike[str]
) -> Path:
    if explanation is None:
        raise InspectorError("The model matches, so there is nothing to reproduce.")
    if explanation.culprit is None and (evidence.sample.refused or not explanation.suspects):
        raise InspectorError(f"No node is to blame, so no part of the model shows the fault. {explanation.message}")
    capture, target = evidence.capture, user_path(folder)
    nodes, expected = _failing_part(evidence, explanation, reports)
    made = {name for node in nodes for name in node.outputs}
    reads = [name for name in dict.fromkeys(name for node in nodes for name in node.reads) if name not in made]
    inputs = {name: capture.values[name] for name in reads if name not in capture.fixed}
    if not all(isinstance(value, np.ndarray) for value in inputs.values()):
        raise InspectorError("The failing part reads a sequence or a map, which this layout cannot hold.")
    data = target / "test_data_set_0"
    if target.is_dir() and any(target.iterdir()):
        raise InspectorError(f"{target} is not empty. Name a new folder, so that nothing is overwritten.")
    try:
        data.mkdir(parents=True)
    except OSError as error:
        raise cannot_write(target, error) from None
    Model(_document(capture, nodes, reads, inputs, expected)).save(target / "model.onnx")
    for kind, values in (("input", inputs), ("output", expected)):
        for number, (name, value) in enumerate(values.items()):
            write_atomically(data / f"{kind}_{number}.pb", from_array(value, name).SerializeToString())
    write_atomically(target / "README.txt", f"Cause: {explanation.cause}\n{explanation.message}\n")
    return target


def _failing_part(
    evidence: Evidence, explanation: Explanation, reports: Reports
) -> tuple[Sequence[Node], dict[str, np.ndarray]]:
    """From the culprit to the first tensor whose right values are known, and that fails to have them."""
    capture, culprit = evidence.capture, explanation.culprit
    if (
        explanation.cause == "runtime" and culprit
    ):  # a pass needs its whole pattern, and no twin shows how far that goes
        return capture.graph.upstream(culprit.outputs), {culprit.outputs[0]: capture.values[culprit.outputs[0]]}
    after = {culprit, *capture.graph.downstream(culprit.outputs)} if culprit else set(capture.graph.nodes)
    known = {name: evidence.expected[name] for name, r in reports.items() if r.failed and name in evidence.expected}
    known |= {**_first_twin_after(evidence, after), **explanation.witness}
    names = [name for name in known if capture.graph.producers.get(name) in after]
    for name in sorted(names, key=lambda name: capture.positions[capture.graph.producers[name]]):
        ours, theirs = capture.values.get(name), np.array(known[name])
        if ours is not None and ours.dtype.kind == theirs.dtype.kind:
            with np.errstate(over="ignore"):
                narrowed = theirs.astype(ours.dtype)
            if nonfinite_counts(narrowed) != nonfinite_counts(theirs):
                continue  # the right values do not fit this tensor's type, so the part must reach further
            theirs = narrowed
        if ours is None or judge(name, ours, theirs, Tolerance(), evidence.precision).failed or name in reports:
            # What comes from beside the fault is fed as it was.
            return capture.cone(name, lambda t: t in capture.values and capture.graph.producers.get(t) not in after), {
                name: theirs
            }
    return [capture.failed or culprit or explanation.suspects[0]], {}


def _first_twin_after(evidence: Evidence, after: set[Node]) -> Mapping[str, np.ndarray]:
    """A tensor with NaN in some places is known by the rest."""
    capture = evidence.capture
    for node in sorted(after, key=capture.positions.__getitem__)[:24]:
        value = capture.values.get(node.outputs[0])
        if (
            isinstance(value, np.ndarray)
            and value.dtype.kind == "f"
            and 0 < (finite := np.isfinite(value)).sum() < value.size
        ):
            for step in evidence.run.steps:
                theirs = evidence.run.value(step) if step.size == value.size and step.varies else None
                if theirs is not None and np.isfinite(theirs := theirs.reshape(value.shape)).all():
                    if value[finite].min() < value[finite].max() and np.allclose(
                        value[finite], theirs[finite], rtol=1e-3, atol=1e-6
                    ):
                        return {node.outputs[0]: theirs}
    return {}


def _document(
    capture: Capture,
    nodes: Sequence[Node],
    reads: Sequence[str],
    inputs: Mapping[str, np.ndarray],
    expected: Mapping[str, np.ndarray],
) -> Document:
    """Without the exporter's notes, which hold source code and local paths."""
    outputs = {name: TensorType.of_array(value) for name, value in expected.items()}
    outputs = outputs or {nodes[-1].outputs[0]: TensorType.of_array(next(iter(inputs.values()), np.empty(0, "f4")))}
    graph = Graph(
        tuple(Node.of(copied(node.to_proto(addressed=True), "metadata_props", "doc_string")) for node in nodes),
        tuple(TensorType.of_array(value).value_info(name) for name, value in inputs.items()),
        tuple(
            replace(kind, shape=(None,) * len(capture.shape(name) or kind.shape or ())).value_info(name)
            for name, kind in outputs.items()
        ),
        rest=GraphProto(name="reproducer"),
    )
    source = capture.document
    header = ModelProto(ir_version=max(source.header.ir_version, 4), opset_import=source.header.opset_import)
    document = Document(graph, (), header, source.sources)
    for name in reads:
        if name not in inputs:
            document = document.with_weight(name, capture.value(name))
    return document
