"""From a model to SVG: items, grouping, wiring, layout, and the viewer that shows the result in a browser."""
