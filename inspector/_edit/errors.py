"""Refusals that `apply` may skip, because an earlier edit has already changed the target."""

from inspector._core.errors import InspectorError


class NothingToDo(InspectorError):
    """A rewrite was pointed at something that it does not apply to."""


class NoSuchTensor(InspectorError):
    def __init__(self, message: object, name: str) -> None:
        super().__init__(str(message))
        self.name = name
