"""NumPy's einsum notation, translated into the language."""

import functools
import re
from collections import Counter
from typing import Any

from ._function import Function, graph_calls, is_traced
from ._module import compile
from ._native import Error

Labels = list[str]


def einsum(subscripts: str, /, *operands: Any, fast_math: bool = False) -> Any:
    """Compute what numpy.einsum does, on arrays or tensors. The result is always a new tensor."""
    try:
        ones = tuple([tuple([size == 1 for size in operand.shape]) for operand in operands])
    except AttributeError:
        raise Error("error: the operands of einsum must be arrays or tensors") from None
    if is_traced():
        calls = graph_calls()
        return calls.call_by_key(calls.key_of_made(_translate, subscripts, ones), operands, {})
    return _translate_once(subscripts, ones, fast_math)(*operands)


def _translate(subscripts: str, ones: tuple[tuple[bool, ...], ...], fast_math: bool = False) -> Function:
    """`ones` says which axes of each operand have size 1, and so may broadcast."""
    inputs, output = _parse(subscripts, [len(axes) for axes in ones])
    pairs = [list(zip(labels, axes, strict=True)) for labels, axes in zip(inputs, ones, strict=True)]
    long = {label for axes in pairs for label, is_one in axes if not is_one}
    factors = []
    for n, axes in enumerate(pairs):
        places = ["0" if is_one and label in long else label for label, is_one in axes]
        factors.append(f"x{n}[{', '.join(places)}]" if places else f"x{n}")

    value = " * ".join(factors)
    if any(label not in output for labels in inputs for label in labels):
        value = f"sum({value})"
    body = f"result[{', '.join(output)}] = {value}" if output else f"result = copy({value})"
    parameters = ", ".join(f"x{n}" for n in range(len(inputs)))
    return compile(f"def einsum({parameters}):\n    {body}\n    return result\n", fast_math=fast_math).einsum


_translate_once = functools.lru_cache(maxsize=1024)(_translate)


def _parse(subscripts: str, ranks: list[int]) -> tuple[list[Labels], Labels]:
    term = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"
    left, arrow, right = (text := subscripts.replace(" ", "")).partition("->")
    if not re.fullmatch(rf"{term}(,{term})*(->{term})?", text):
        raise Error(f"error: {subscripts!r} is not einsum notation\nhelp: write letters, as in 'bij,bjk->bik'")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise Error(f"error: {subscripts!r} has {len(terms)} operands, but {len(ranks)} were given")

    unnamed = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    for n, count in enumerate(unnamed):
        if count < 0 or (count > 0 and "..." not in terms[n]):
            raise Error(f"error: operand {n} of einsum has {ranks[n]} axes, but its subscripts are {terms[n]!r}")
    counts = Counter(filter(str.isalpha, left))
    if not arrow:
        right = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    for letter in filter(str.isalpha, right):
        if letter not in counts or right.count(letter) > 1:
            raise Error(f"error: in {subscripts!r}, the result's {letter!r} must appear once, and in an operand too")
    inputs = [_labels(term, count) for term, count in zip(terms, unnamed, strict=True)]
    return inputs, _labels(right, max(unnamed))


def _labels(term: str, unnamed: int) -> Labels:
    """An index starts in lower case. Those that "..." stands for are numbered from the right, as they broadcast."""
    labels: Labels = []
    for symbol in term.replace("...", "."):
        if symbol == ".":
            labels += [f"axis{n}" for n in reversed(range(unnamed))]
        else:
            labels.append(symbol if symbol.islower() else f"upper_{symbol}")
    return labels
