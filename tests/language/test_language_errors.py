"""Every error has a place, the values and, where there is one, a remedy."""

import re
from pathlib import Path

import numpy as np
import pytest
from language_support import floats, function, integers, program

import einloom

CASES = {
    case.split("\n")[0]: case.rstrip().split("\n")[1:]
    for case in (Path(__file__).parent / "errors.txt").read_text(encoding="utf-8").split("\n== ")[1:]
}


def usual_arguments(text):
    usual = {
        "x": floats(4),
        "v": floats(3),
        "m": floats(3, 4),
        "ids": integers(2, 1, 2),
        "mask": floats(4) > -1,
        "n": 2,
    }
    header = text[text.rindex("def f(") :].split("\n")[0]
    return [usual[name] for name in re.findall(r"(?:\(|, )(x|v|m|ids|mask|n)\b", header)]


def message_of(text, arguments=None, target="reference"):
    with pytest.raises(einloom.Error) as caught:
        function(text, target)(*(usual_arguments(text) if arguments is None else arguments))
    return str(caught.value)


def check_case(name, target):
    lines = CASES[name]
    calls = [eval(line.removeprefix("call:")) for line in lines if line.startswith("call:")]
    marked = [line for line in lines if not line.startswith(("call:", "--"))]
    row = next(row for row, line in enumerate(marked) if "»" in line)
    message = message_of("\n".join(marked).replace("»", ""), calls[0] if calls else None, target)
    assert message.startswith(f"<string>:{row + 1}:{marked[row].index('»') + 1}: error: ")
    assert message.count(": error: ") == 1
    for line in lines:
        if line.startswith("--"):
            assert line.removeprefix("-- ") in message


@pytest.mark.parametrize("name", CASES)
def test_error(name):
    check_case(name, "reference")


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("run time")])
def test_error_in_compiled_code(name):
    check_case(name, None)


def test_an_error_shows_its_line_and_underlines_its_place():
    text = "def f(x, v):\n    y[p] = sum(v[r] * x[p + r - 1])\n    return y"
    assert message_of(text).splitlines() == [
        "<string>:2:23: error: x[p + r - 1] is out of bounds: it reads x[-1] at p = 0, r = 0",
        "    y[p] = sum(v[r] * x[p + r - 1])",
        "                      ^~~~~~~~~~~~",
        "help: x has shape [4]: read from pad(x, (before, after)), or guard the read with `if`",
    ]


def places(message):
    return re.findall(r"^<string>:(\d+:\d+): error", message, re.MULTILINE)


def test_one_run_reports_independent_errors_but_not_their_consequences():
    text = """
        def f(x, v):
            a = x + v
            b = a * 2
            c[i] = x[i] + x[i - 1]
            for t in range(2):
                x += expp(x)
            return b + c
    """
    assert places(message_of(program(text))) == ["2:9", "4:19", "6:14"]


def test_one_run_reports_several_syntax_errors():
    text = "def g(x):\n    y = x +\n    return y y\ndef f(x:\t):\n    return x"
    assert places(message_of(text)) == ["2:12", "3:14", "4:10"]


def test_a_function_called_twice_reports_its_mistake_once():
    text = "def g(x):\n    return x[9]\ndef f(x):\n    a = g(x)\n    b = g(x)\n    return a + b"
    assert places(message_of(text)) == ["2:12"]


def test_errors_stop_at_twenty():
    assert len(places(message_of("def f(x):\n" + "    x += missing\n" * 50))) == 20


def test_columns_count_characters_and_carets_follow_tabs():
    lines = message_of("def f(x):\n\treturn x * größe").splitlines()
    assert lines[0].startswith("<string>:2:13:")
    assert lines[2] == "\t           ^~~~~"
    assert message_of("def f(x):\n    größe = x; return y").startswith("<string>:2:23:")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return " + "(" * 5000 + "x" + ")" * 5000, "nested more than 100 deep"),
        ("return " + "-" * 5000 + "x", "nested more than 100 deep"),
        ("return " + "not " * 5000 + "x", "nested more than 100 deep"),
        ("return x" + " + x" * 5000, "a chain of more than 1000 operations"),
        ("return x" + ".T" * 5000, "a chain of more than 1000 operations"),
        (
            "".join(f"for t{n} in range(2):\n" + "    " * (n + 2) for n in range(9)) + "x += 1",
            "nested more than 8 deep",
        ),
        ("for _ in [0] * 5000:\n        n = n * n + 1.0", "a chain of more than 2000 operations"),
    ],
    ids=["brackets", "signs", "nots", "sums", "attributes", "loops", "scalars"],
)
def test_limits_are_errors(body, expected):
    assert expected in message_of("def f(x, n):\n    " + body)


def test_a_write_to_a_read_only_argument_is_an_error_before_anything_changes():
    x, v = floats(4), floats(3)
    v.flags.writeable = False
    message = message_of("def f(x, v):\n    x += 1\n    v[1:] = 0", (x, v))
    assert message.startswith("<string>:3:5: error: cannot write to v[1:]: the argument is read-only")
    np.testing.assert_array_equal(x, floats(4))


def test_a_write_to_an_argument_whose_elements_overlap_is_an_error():
    x = np.lib.stride_tricks.as_strided(floats(4), (3, 2), (4, 4))
    assert "elements are the same element" in message_of("def f(x):\n    x += 1", (x,))
