"""Tabs whose pages are made when first shown."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import ipywidgets

from inspector._widgets.panel import Panel


class Tabs(ipywidgets.Tab):
    """A page is a widget, or a function that returns a panel. A panel behind another tab does not redraw."""

    def __init__(self, pages: Mapping[str, ipywidgets.Widget | Callable[[], Panel]]) -> None:
        self._pages = dict(pages)
        self._slots = [ipywidgets.VBox(() if callable(page) else (page,)) for page in pages.values()]
        super().__init__(self._slots, titles=list(pages), _dom_classes=("oi-tabs",))
        self.observe(lambda _: self._fill(), "selected_index")
        self._fill()

    @property
    def current(self) -> str:
        return self.titles[self.selected_index or 0]

    def bring_forward(self, title: str) -> None:
        self.selected_index = self.titles.index(title)

    def _fill(self) -> None:
        for (title, page), slot in zip(self._pages.items(), self._slots):
            if title == self.current and not slot.children:
                slot.children = (page(),)
            if slot.children and isinstance(panel := slot.children[0], Panel):
                panel._cover(title != self.current)
