"""Shape rules, by family of operators. Importing this package registers them all."""

from inspector._shapes.rules import (  # noqa: F401
    arithmetic,
    contrib,
    control,
    creation,
    elementwise,
    indexing,
    layout,
    linear,
    ml,
    sequences,
    spatial,
)
