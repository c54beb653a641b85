"""`oi.Runtime`: how onnxruntime is set up."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from inspector._core.errors import InspectorError, listing

LEVELS = ("basic", "extended", "all")
Provider = str | tuple[str, Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True, repr=False)
class Runtime:
    """How a model is run. `optimize` is True, False, "basic", "extended", "all", or None for the caller's default."""

    __module__ = "inspector"

    providers: Sequence[Provider] = ("CPUExecutionProvider",)
    optimize: bool | str | None = None
    threads: int | None = None
    timeout: float | None = 600.0  # seconds
    memory_limit: int | None = None  # bytes; None is most of what the machine has free
    custom_op_libraries: Sequence[str | os.PathLike[str]] = ()
    config: Mapping[str, Any] = field(default_factory=dict)
    _disabled_optimizers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (self.optimize is None or isinstance(self.optimize, bool) or self.optimize in LEVELS):
            raise InspectorError(f"optimize={self.optimize!r} is not valid. Use True, False, {listing(LEVELS)}.")
        for name, kind, unit in (
            ("threads", Integral, "a whole number"),
            ("timeout", Real, "a number of seconds"),
            ("memory_limit", Integral, "a whole number of bytes"),
        ):
            value = getattr(self, name)
            if value is not None and (isinstance(value, bool) or not isinstance(value, kind) or not float(value) > 0):
                raise InspectorError(f"{name}={value!r} is not valid. Give {unit} above 0, or None.")
        if not isinstance(self.config or {}, Mapping):
            raise InspectorError(f"config={self.config!r} is not valid. Give a dict of session configuration entries.")
        object.__setattr__(self, "providers", _providers(self.providers))
        object.__setattr__(self, "custom_op_libraries", _libraries(self.custom_op_libraries))
        object.__setattr__(self, "config", {str(key): _entry(value) for key, value in (self.config or {}).items()})

    def __hash__(self) -> int:
        return hash((self.optimize, self.threads, self.timeout, self.custom_op_libraries))

    def __repr__(self) -> str:
        default = Runtime()
        changed = [f.name for f in fields(self) if getattr(self, f.name) != getattr(default, f.name)]
        return f"Runtime({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"


def resolved(runtime: Runtime | None, *, optimize: bool = False) -> Runtime:
    """The runtime to use, with the caller's default where the user left `optimize` open."""
    if runtime is None:
        return Runtime(optimize=optimize)
    if not isinstance(runtime, Runtime):
        raise InspectorError(f"runtime={runtime!r} is not valid. Give an oi.Runtime(...), or None.")
    return replace(runtime, optimize=optimize) if runtime.optimize is None else runtime


def session_settings(runtime: Runtime) -> dict[str, Any]:
    """The runtime as the worker takes it."""
    providers = [(entry, {}) if isinstance(entry, str) else entry for entry in runtime.providers]
    return {
        "providers": [name for name, _ in providers],
        "provider_options": [dict(options) for _, options in providers],
        "level": "all" if runtime.optimize is True else runtime.optimize or "off",
        "threads": int(runtime.threads or 0),
        "libraries": list(runtime.custom_op_libraries),
        "config": dict(runtime.config),
        "disabled_optimizers": list(runtime._disabled_optimizers),
    }


def _entry(value: Any) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def _providers(given: Any) -> tuple[Provider, ...]:
    match given:
        case None:
            return ("CPUExecutionProvider",)
        case str() | (str(), Mapping()):
            return (_provider(given),)
        case [_, *_]:
            return tuple(map(_provider, given))
    raise InspectorError(f"providers={given!r} is not valid. Give a list such as ['CPUExecutionProvider'].")


def _provider(entry: Any) -> Provider:
    match entry:
        case str():
            return entry
        case (str() as name, Mapping() as options):
            return name, {str(key): str(value) for key, value in options.items()}
    raise InspectorError(f"{entry!r} is not a provider. Give its name, or a pair of its name and a dict of options.")


def _libraries(given: Any) -> tuple[str, ...]:
    entries = given if isinstance(given, list | tuple) else () if given is None else (given,)
    for entry in entries:
        if not isinstance(entry, str | os.PathLike) or not Path(entry).expanduser().is_file():
            raise InspectorError(f"The custom operator library {str(entry)!r} is not a file. Give the path of one.")
    return tuple(str(Path(entry).expanduser().resolve()) for entry in entries)
