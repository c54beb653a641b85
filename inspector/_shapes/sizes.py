"""Sizes of axes: whole numbers, or polynomials in named axes with floor division, min and max.

Equal expressions have equal text, and the text is Python. A named axis is taken to be at least 1 long.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

_LONGEST_TEXT = 200  # a longer expression helps nobody, and would make inference worse than linear
_UNKNOWN = "\0"  # starts the text of a size that has no name
_serial = itertools.count()


class _Atom(NamedTuple):
    text: str
    kind: str  # "name", "unknown", "//", "%", "min" or "max"
    args: tuple = ()


_Terms = Mapping[tuple[_Atom, ...], int]  # coefficient by sorted factors


class Expression:
    """A size that is not a number. `is_size` records that it was read from a shape, so cannot be negative."""

    __slots__ = ("is_size", "terms", "text")

    def __init__(self, terms: _Terms, text: str, is_size: bool = False) -> None:
        self.terms, self.text, self.is_size = terms, text, is_size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return shown(self) or "?"  # type: ignore[return-value]

    def __add__(self, other: Size) -> Size:
        terms = dict(self.terms)
        for factors, coefficient in _terms(other).items():
            terms[factors] = terms.get(factors, 0) + coefficient
        return _polynomial(terms, self.is_size and _is_size(other))

    def __mul__(self, other: Size) -> Size:
        terms: dict[tuple[_Atom, ...], int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), _terms(other).items()):
            factors = tuple(sorted(left + right, key=_atom_text))
            terms[factors] = terms.get(factors, 0) + a * b
        return _polynomial(terms, self.is_size and _is_size(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        result = _divide_by_number(self, other) if isinstance(other, int) else _divide(self, other)
        return as_size(result) if self.is_size and _is_size(other) else result

    def __rfloordiv__(self, other: int) -> Size:
        return _divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return _remainder(self, other)

    def __rmod__(self, other: int) -> Size:
        return _remainder(other, self)


Size = int | Expression


def named(name: str) -> Expression:
    """The axis that a model's input calls so. A name such as "past + 1" is a label, not a formula."""
    text = name if name.isidentifier() else f"({name.replace(_UNKNOWN, '')})"
    return Expression({(_Atom(text, "name", (name,)),): 1}, text, True)


def unknown_size() -> Expression:
    """A size that equals only itself."""
    text = f"{_UNKNOWN}{next(_serial)}"
    return Expression({(_Atom(text, "unknown"),): 1}, text, True)


def is_unknown(size: Size | None) -> bool:
    return size is None or (isinstance(size, Expression) and _UNKNOWN in size.text)


def as_size(size: Size) -> Size:
    return size if isinstance(size, int) or size.is_size else Expression(size.terms, size.text, True)


def shown(size: Size | None) -> int | str | None:
    """The size as users see it."""
    if not isinstance(size, Expression):
        return size
    if _UNKNOWN in size.text:
        return None
    atom = _sole_atom(size)
    return atom.args[0] if atom and atom.kind == "name" else size.text


def names_in(size: Size | None) -> frozenset[str]:
    """The named axes that the size depends on."""
    if not isinstance(size, Expression):
        return frozenset()
    atoms = [atom for factors in size.terms for atom in factors]
    return frozenset().union(*({*a.args} if a.kind == "name" else names_in_all(a.args) for a in atoms))


def names_in_all(sizes: Iterable[Size]) -> frozenset[str]:
    return frozenset().union(*map(names_in, sizes))


_OPERATIONS: dict[str, Callable[[int, int], int | None]] = {
    "//": lambda a, b: a // b if b else None,
    "%": lambda a, b: a % b if b else None,
    "min": min,
    "max": max,
}


def evaluate(size: Size | None, axes: Mapping[str, int]) -> int | None:
    """The number, given those of the named axes."""
    if not isinstance(size, Expression):
        return size
    total = 0
    for factors, term in size.terms.items():
        for atom in factors:
            if atom.kind in _OPERATIONS:
                a, b = (evaluate(arg, axes) for arg in atom.args)
                value = None if a is None or b is None else _OPERATIONS[atom.kind](a, b)
            else:
                value = axes.get(atom.args[0]) if atom.args else None
            if value is None:
                return None
            term *= value
        total += term
    return total


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def ceil_divide(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def minimum(a: Size, b: Size) -> Size:
    return a if at_most(a, b) else b if at_most(b, a) else _extremum("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    return b if at_most(a, b) else a if at_most(b, a) else _extremum("max", a, b)


def at_most(a: Size, b: Size, shortest_axis: int = 1) -> bool:
    """Whether a <= b can be proved."""
    if isinstance(a, int):
        return a <= lowest(b, shortest_axis)
    return lowest(b - a, shortest_axis) >= 0


def lowest(size: Size, shortest_axis: int = 1) -> float:
    """A lower bound, perhaps -inf."""
    if isinstance(size, int):
        return size
    bound = _lowest(size, shortest_axis)
    return max(bound, 0) if size.is_size else bound


@lru_cache(maxsize=4096)
def _lowest(size: Expression, shortest_axis: int) -> float:
    bound: float = 0
    for factors, coefficient in size.terms.items():
        lows, highs = zip(*(_range(atom, shortest_axis) for atom in factors)) if factors else ((), ())
        if len(factors) > 1 and min(lows) < 0:
            bound = -math.inf
        else:
            bound += coefficient * (math.prod(lows) if coefficient > 0 else math.prod(highs) if all(highs) else 0)
    # Bounding each term alone loses that n - n//2 is positive: put in the arguments of one atom, and try again.
    compound = [factors for factors in size.terms if len(factors) == 1 and factors[0].kind in ("//", "min", "max")]
    if not compound or size.text.count("(") > 8:
        return bound
    (atom,), coefficient = compound[0], size.terms[compound[0]]
    rest = _polynomial({factors: c for factors, c in size.terms.items() if factors != compound[0]})
    a, b = atom.args
    if atom.kind != "//":
        candidates = [_lowest_of_exact(rest + arg * coefficient, size, shortest_axis) for arg in (a, b)]
        return max(bound, min(candidates) if (atom.kind == "min") == (coefficient > 0) else max(candidates))
    if not isinstance(b, int):
        return bound
    scaled = _lowest_of_exact(rest * b + (a - (b - 1) if coefficient > 0 else a) * coefficient, size, shortest_axis)
    return bound if scaled == -math.inf else max(bound, -(-scaled // b))


def _lowest_of_exact(derived: Size, origin: Expression, shortest_axis: int) -> float:
    """An expression that grew too long was replaced by an unknown size, whose bound says nothing of it."""
    return -math.inf if is_unknown(derived) and not is_unknown(origin) else lowest(derived, shortest_axis)


def _range(atom: _Atom, shortest_axis: int) -> tuple[float, float]:
    if atom.kind == "name":
        return shortest_axis, math.inf
    if atom.kind == "unknown":
        return (-math.inf if atom.text.endswith("~") else 0), math.inf
    (a_low, a_high), (b_low, b_high) = ((lowest(x, shortest_axis), -lowest(-x, shortest_axis)) for x in atom.args)
    if atom.kind in ("min", "max"):
        pick = min if atom.kind == "min" else max
        return pick(a_low, b_low), pick(a_high, b_high)
    if atom.kind == "%":
        return (0, b_high - 1) if b_low >= 0 else (-math.inf, math.inf)
    if a_low < 0 or b_low < 0:
        return -math.inf, math.inf
    return (0 if b_high == math.inf else a_low // max(b_high, 1)), a_high


def _is_size(size: Size) -> bool:
    return size >= 0 if isinstance(size, int) else size.is_size


def _terms(size: Size) -> _Terms:
    return {(): size} if isinstance(size, int) else size.terms


def _atom_text(atom: _Atom) -> str:
    return atom.text


def _sole_atom(size: Expression) -> _Atom | None:
    ((factors, coefficient), *others) = size.terms.items()
    return factors[0] if len(factors) == 1 and coefficient == 1 and not others else None


def _polynomial(terms: _Terms, is_size: bool = False) -> Size:
    kept = sorted(((f, c) for f, c in terms.items() if c), key=lambda t: (not t[0], t[1] < 0, [a.text for a in t[0]]))
    if not kept or not kept[0][0]:
        return kept[0][1] if kept else 0
    text = ""
    for factors, coefficient in kept:
        bare = coefficient == 1 and len(factors) == 1
        parts = [atom.text if bare or atom.kind not in ("//", "%") else f"({atom.text})" for atom in factors]
        if abs(coefficient) != 1 or not parts:
            parts.insert(0, str(abs(coefficient)))
        text += ((" - " if coefficient < 0 else " + ") if text else "-" * (coefficient < 0)) + "*".join(parts)
    if len(text) > _LONGEST_TEXT:
        text = f"{_UNKNOWN}{next(_serial)}~"  # ~: of any sign
        return Expression({(_Atom(text, "unknown"),): 1}, text, is_size)
    return Expression(dict(kept), text, is_size)


def _operation(kind: str, a: Size, b: Size) -> Size:
    def operand(size: Size) -> str:
        if isinstance(size, int):
            return str(size)
        atom = _sole_atom(size)
        return size.text if atom and atom.kind not in ("//", "%") else f"({size.text})"

    return _polynomial({(_Atom(f"{operand(a)}{kind}{operand(b)}", kind, (a, b)),): 1})


def _extremum(kind: str, a: Size, b: Size) -> Size:
    (first, a), (second, b) = sorted((getattr(size, "text", str(size)), size) for size in (a, b))
    is_size = (all if kind == "min" else any)(map(_is_size, (a, b)))
    return _polynomial({(_Atom(f"{kind}({first}, {second})", kind, (a, b)),): 1}, is_size)


def _divide_by_number(size: Size, divisor: int) -> Size:
    if isinstance(size, int):
        return size // divisor
    if divisor < 0:
        return _divide_by_number(-size, -divisor)
    whole = _polynomial({factors: c // divisor for factors, c in size.terms.items()})
    left = {factors: c % divisor for factors, c in size.terms.items() if c % divisor}
    if not any(left):
        return whole
    common = math.gcd(divisor, *(c for factors, c in left.items() if factors))
    left, divisor = {factors: c // common for factors, c in left.items()}, divisor // common
    for factors, coefficient in left.items():
        if coefficient == 1 and len(factors) == 1 and factors[0].kind == "//" and isinstance(factors[0].args[1], int):
            inner, inner_divisor = factors[0].args  # (a//m + r)//n is (a + m*r)//(m*n)
            rest = _polynomial({**left, factors: 0})
            return whole + _divide_by_number(inner + rest * inner_divisor, inner_divisor * divisor)
    return whole + _operation("//", _polynomial(left), divisor)


def _without(factors: tuple[_Atom, ...], removed: Iterable[_Atom]) -> tuple[_Atom, ...] | None:
    left = list(factors)
    for atom in removed:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def _divide(size: Size, divisor: Expression) -> Size:
    """Long division by the divisor's highest term, where it leaves nothing over."""

    def highest(polynomial: Size) -> tuple[tuple[_Atom, ...], int]:
        return max(_terms(polynomial).items(), key=lambda term: (len(term[0]), [atom.text for atom in term[0]]))

    lead, scale = highest(divisor)
    left: Size = size * scale
    quotient: Size = 0
    for _ in range(16):
        if left == 0:
            return _divide_by_number(quotient, scale)
        factors, coefficient = highest(left)
        rest = _without(factors, lead)
        if rest is None or coefficient % scale:
            break
        step = _polynomial({rest: coefficient // scale})
        quotient, left = quotient + step, left - step * divisor
    return _operation("//", size, divisor)


def _remainder(size: Size, divisor: Size) -> Size:
    if isinstance(divisor, int):
        size = _polynomial({factors: c % divisor for factors, c in _terms(size).items()})
        return size if isinstance(size, int) else _operation("%", size, divisor)
    return 0 if (size // divisor) * divisor == size else _operation("%", size, divisor)
