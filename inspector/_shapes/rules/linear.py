"""Matrix products, attention and recurrent layers."""

import re
from collections import Counter

from inspector._shapes.call import (
    Call,
    Mismatch,
    Output,
    broadcast,
    check_broadcasts_to,
    differ,
    equal,
    infers,
    quotient,
    text,
)
from inspector._shapes.sizes import Size
from inspector._shapes.values import Dims, tensor


def matrix_product(a: Dims, b: Dims) -> Dims:
    inner = b[-2] if len(b) > 1 else b[0]
    if differ(a[-1], inner):
        problem = f"the first has {a[-1]} columns, and the second {inner} rows"
        raise Mismatch(f"cannot multiply {text(a)} by {text(b)}: {problem}")
    return (*broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


@infers("MatMul MatMulInteger QLinearMatMul")
def matmul(call: Call) -> Output:
    return matrix_product(call.shape(0, least=1), call.shape(3 if call.node.op == "QLinearMatMul" else 1, least=1))


def gemm_product(call: Call, second: int) -> Dims:
    a, b = call.shape(0, least=1) if call.version >= 29 else call.shape(0, 2), call.shape(second, 2)
    a = (*a[:-2], *a[-2:][::-1]) if call.attribute("transA") else a
    return matrix_product(a, b[::-1] if call.attribute("transB") else b)


@infers("Gemm")
def gemm(call: Call) -> Output:
    shape = gemm_product(call, 1)
    check_broadcasts_to(call, 2, shape)
    return shape


@infers("GroupedMatMul")
def grouped_matmul(call: Call) -> Output:
    return (*call.shape(2, 2), call.shape(1, 3)[1 if call.attribute("transB") else 2])


@infers("Det")
def determinant(call: Call) -> Output:
    shape = call.shape(0, least=2)
    equal(shape[-1], shape[-2], "the last two axes")
    return shape[:-2]


_TERM = r"[A-Za-z]*(?:\.\.\.[A-Za-z]*)?"


@infers("Einsum")
def einsum(call: Call) -> Output:
    equation = call.attribute("equation")
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if not all(re.fullmatch(_TERM, term) for term in (*terms, output)):
        raise Mismatch(f"has the equation {equation!r}, whose terms may hold only letters and one '...'")
    if len(terms) != len(call.inputs):
        raise Mismatch(f"has {len(terms)} terms in {equation!r}, but {len(call.inputs)} inputs")
    letters = Counter(filter(str.isalpha, left))
    if not arrow:
        output = "..." + "".join(sorted(letter for letter, count in letters.items() if count == 1))
    for letter, count in Counter(filter(str.isalpha, output)).items():
        if count > 1 or letter not in letters:
            raise Mismatch(
                f"has {letter!r} in the output of {equation!r} {'twice' if count > 1 else 'but in no input'}"
            )
    sizes: dict[str, Dims] = {}
    for position, term in enumerate(terms):
        term = term.replace("...", ".")
        shape = call.shape(position, least=len(term) - 1) if "." in term else call.shape(position, len(term))
        at = 0
        for letter in term:
            width = len(shape) - len(term) + 1 if letter == "." else 1
            sizes[letter] = broadcast(sizes.get(letter, ()), shape[at : at + width])
            at += width
    return tuple(size for letter in output.replace("...", ".") for size in sizes.get(letter, ()))


@infers("GRU LSTM RNN")
def recurrent(call: Call) -> list[Output]:
    steps, batch, features = call.shape(0, 3)
    directions = 2 if call.attribute("direction") == "bidirectional" else 1
    weights, recurrence = call.shape(1, 3), call.shape(2, 3)
    hidden = call.attribute("hidden_size", recurrence[2])
    equal(hidden, recurrence[2], "hidden_size and the last axis of the recurrence weights")
    equal(directions, weights[0], "the number of directions and the weights' first axis")
    equal(features, weights[2], "the last axes of the input and of the weights")
    if call.attribute("layout"):
        batch, steps = steps, batch
        return [(batch, steps, directions, hidden), *[(batch, directions, hidden)] * 2]
    return [(steps, directions, batch, hidden), *[(directions, batch, hidden)] * 2]


def by_heads(call: Call, position: int, attribute: str) -> tuple[Size, ...]:
    """The input as (batch, heads, length, head size)."""
    shape = call.shape(position, 3, 4)
    if len(shape) == 4:
        return shape
    heads = call.attribute(attribute, 0)
    return (shape[0], heads, shape[1], quotient(shape[2], heads, f"the last axis of {call.name(position)}"))


@infers("Attention")
@infers("FlexAttention", "ai.onnx.preview")
def attention(call: Call) -> list[Output]:
    batch, heads, length, _ = by_heads(call, 0, "q_num_heads")
    key, value = by_heads(call, 1, "kv_num_heads"), by_heads(call, 2, "kv_num_heads")
    total = key[2] + (call.shape(4, 4)[2] if call.has(4) else 0)
    result = (batch, heads, length, value[3]) if len(call.shape(0)) == 4 else (batch, length, heads * value[3])
    return [result, (*key[:2], total, key[3]), (*value[:2], total, value[3]), (batch, heads, length, total)]


@infers("LinearAttention")
def linear_attention(call: Call) -> list[Output]:
    (batch, length, queries), values = call.shape(0, 3), call.shape(2, 3)[2]
    query_heads, own_heads = call.attribute("q_num_heads"), call.attribute("v_num_heads")
    value_heads = own_heads or call.attribute("kv_num_heads")
    state = (value_heads, queries // query_heads, values // value_heads)
    elem = call[3 if call.has(3) else 0].elem
    result = (batch, length, (own_heads or query_heads) * state[2])
    return [result, tensor(elem, (batch, *state)), tensor(elem, (batch, length, *state))]
