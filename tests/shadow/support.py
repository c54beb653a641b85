"""What the tests of shadowing share."""

import inspector as oi


def shadowed(files, program, **options):
    with oi.shadow(files, **options) as shadow:
        program()
    return shadow


def diagnosis(shadow):
    return shadow.verdict, shadow.call, shadow.cause


def producer_of(model, tensor):
    return oi.load(model).tensors().loc[tensor, "producer"]


def with_names_swapped(model, a, b):
    editor = oi.Editor(model)
    inputs, outputs = editor.model.inputs, editor.model.outputs
    for old, new in ((a, "aside"), (b, a), ("aside", b)):
        editor.rename(old, new)
    editor.reorder_inputs(inputs)
    editor.reorder_outputs(outputs)
    return editor.model


def with_reversed_concat(model, output):
    """The spoiled model, and the node."""
    editor, node = oi.Editor(model), producer_of(model, output)
    row = editor.model.nodes().loc[node]
    editor.replace(node, "Concat", *row["inputs"][::-1], **row["attributes"])
    return editor.model, node
