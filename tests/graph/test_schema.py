import re
import warnings

import pytest
from onnx import defs
from onnx.backend.test.case.node import collect_testcases

from inspector._graph.document import Document
from inspector._graph.graph import Node
from inspector._graph.schema import attribute_problems, attribute_specs, effective_attributes, input_names, operator_doc
from inspector._graph.schema_constraints import LEAST
from inspector._graph.schema_values import ENUMERATIONS, FLAGS, TYPE_ATTRIBUTES

SCHEMAS = defs.get_all_schemas_with_history()


def problems(op, opset=18, inputs=1, outputs=1, **attributes):
    node = Node.make(op, [f"i{n}" for n in range(inputs)], [f"o{n}" for n in range(outputs)], "n", attributes)
    return " ".join(attribute_problems(node, {"": opset}))


def test_every_word_in_the_table_is_in_the_prose_of_that_version():
    for schema in SCHEMAS:
        for name, spec in attribute_specs(schema.name, schema.domain, schema.since_version).items():
            prose = set(re.findall(r"\w+", f"{spec.doc} {schema.doc}"))
            assert {choice for choice in spec.choices or () if isinstance(choice, str)} <= prose, (schema.name, name)
            if spec.choices and not isinstance(spec.default, tuple | None):
                assert spec.default in spec.choices, (schema.name, name)


@pytest.mark.needs(onnx="1.24", reason="the table covers its operators")
def test_the_table_names_only_attributes_that_exist():
    pairs = {(schema.name, name) for schema in SCHEMAS for name in schema.attributes}
    assert set(ENUMERATIONS) <= pairs
    assert FLAGS | TYPE_ATTRIBUTES | set(LEAST) <= {name for _, name in pairs}


@pytest.mark.parametrize(
    ("op", "name", "value", "valid", "invalid"),
    [
        ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric", 19, 18),
        ("Resize", "coordinate_transformation_mode", "tf_half_pixel_for_nn", 12, 13),
        ("Resize", "mode", "cubic", 11, 10),
        ("Pad", "mode", "wrap", 19, 18),
        ("GridSample", "mode", "bilinear", 19, 20),
        ("ScatterND", "reduction", "max", 18, 17),
        ("Reshape", "allowzero", 1, 14, 13),
    ],
)
def test_values_depend_on_the_opset(op, name, value, valid, invalid):
    assert problems(op, valid, **{name: value}) == ""
    assert f"at opset {invalid}" in problems(op, invalid, **{name: value})


@pytest.mark.parametrize(
    ("op", "options", "said"),
    [
        ("Conv", {"auto_pad": "SOME"}, "'SAME_UPPER'"),
        ("Conv", {"auto_pad": "VALID", "pads": [0, 0]}, "exclude each other"),
        ("Conv", {"strides": [1, 1], "pads": [0, 0]}, "spatial axes"),
        ("Conv", {"strides": [0, 1]}, "at least 1"),
        ("MaxPool", {}, "'kernel_shape' is required"),
        ("Split", {"num_outputs": 1, "outputs": 2}, "number of its outputs"),
        ("GatherND", {"batch_dims": -2}, "at least 0"),
        ("Einsum", {"equation": "aA1,bc->ac", "inputs": 2}, "only letters"),
        ("Einsum", {"equation": "ab->c"}, "come before"),
        ("Transpose", {"perm": [0, 0]}, "once"),
        ("LeakyRelu", {"alpha": 1}, "type float"),
        ("ArgMax", {"keepdims": 2}, "Valid: 0, 1"),
        ("Cast", {"to": 999}, "not allowed"),
    ],
)
def test_constraints_from_the_prose(op, options, said):
    assert said in problems(op, **options)


def test_none_of_onnx_s_node_tests_has_a_problem():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        documents = [Document.of(case.model) for case in collect_testcases(None)]
    assert len(documents) > 1500
    assert [p for d in documents for node in d.nodes.values() for p in attribute_problems(node, d.opsets)] == []


def test_defaults_inputs_and_documentation():
    assert effective_attributes(Node.make("Softmax", ["x"], ["y"], "n"), {"": 11}) == {"axis": 1}
    assert effective_attributes(Node.make("Softmax", ["x"], ["y"], "n"), {"": 13}) == {"axis": -1}
    assert input_names("Resize", "", 10) == ("X", "scales")
    assert attribute_specs("FusedConv", "com.microsoft", 1)["group"].default == 1
    assert "Resize" in operator_doc("Resize", "", 18)
    assert (attribute_specs("Mine", "my.domain", 1), operator_doc("Mine", "my.domain", 1)) == ({}, "")
