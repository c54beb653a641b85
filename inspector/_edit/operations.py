"""Every edit by name. A record can call these and nothing else."""

from collections.abc import Callable

from inspector._edit import attributes, interface, nodes

_OPERATIONS: list[Callable[..., None]] = [
    attributes.set_attributes,
    attributes.set_input,
    attributes.replace_weight,
    nodes.append,
    nodes.insert,
    nodes.insert_before,
    nodes.replace,
    nodes.remove,
    interface.rename,
    interface.add_input,
    interface.drop_input,
    interface.add_output,
    interface.drop_output,
    interface.reorder_inputs,
    interface.reorder_outputs,
]
# These leave every surviving tensor's type as it was, or see to the declarations themselves.
_KEEPING: list[Callable[..., None]] = []

OPERATIONS = {operation.__name__: operation for operation in (*_OPERATIONS, *_KEEPING)}
KEEP_DECLARATIONS = frozenset(operation.__name__ for operation in _KEEPING)
