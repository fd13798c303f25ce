"""Source text, modules, parameters and run-time sizes."""

import numpy as np
import pytest
from language_support import assert_same, floats, function, integers, program

import einloom

TEXT = '''"""A module's docstring."""

def f(x,  # a comment
      größe: float = 0x10 + 1_0 + .5e1):
    """Scales."""
    y = x * \\
        größe; z = y

  # A comment's indentation means nothing.
    if True: return z'''


@pytest.mark.parametrize(
    "text",
    [TEXT, TEXT.replace("\n", "\r\n"), TEXT.replace("\n", "\r"), "\ufeff" + TEXT, TEXT.replace("    ", "\t")],
    ids=["lf", "crlf", "cr", "bom", "tabs"],
)
def test_spellings_of_one_file(text, tmp_path):
    path = tmp_path / "ops.ein"
    path.write_bytes(text.encode())
    assert_same(einloom.load(path, target="reference").f(floats(3)), floats(3) * 31)
    path.write_bytes(text.replace("z = y", "z = q").encode())
    with pytest.raises(einloom.Error, match=r"ops\.ein:7:\d+: error: `q` is not defined"):
        einloom.load(path, target="reference").f(floats(3))


def test_text_must_be_utf8(tmp_path):
    (tmp_path / "ops.ein").write_bytes(b"def f(x):\n    return x # \xe9\n")
    with pytest.raises(einloom.Error, match=r"ops\.ein:2:16: error: the byte 0xE9 is not UTF-8"):
        einloom.load(tmp_path / "ops.ein")


def test_imports_come_from_beside_the_file_and_may_form_a_cycle(tmp_path):
    (tmp_path / "a.ein").write_text("from b import g as h\ndef one(x):\n    return x + 1\ndef f(x):\n    return h(x)\n")
    (tmp_path / "b.ein").write_text("from a import one\ndef g(x):\n    return one(x) * 2\n")
    assert_same(einloom.load(tmp_path / "a.ein", target="reference").f(floats(3)), (floats(3) + 1) * 2)


def test_import_errors(tmp_path):
    (tmp_path / "a.ein").write_text("from b import sacle\n")
    with pytest.raises(einloom.Error, match=r"a\.ein:1:6: error: cannot read .*b\.ein"):
        einloom.load(tmp_path / "a.ein")
    (tmp_path / "b.ein").write_text("def scale(x):\n    return x\n")
    with pytest.raises(einloom.Error, match=r"(?s)a\.ein:1:15: error: .* no function `sacle`.*did you mean `scale`"):
        einloom.load(tmp_path / "a.ein")


def test_a_users_name_hides_a_builtin_but_not_from_the_library():
    f = function("def exp(x):\n    return x\ndef f(x):\n    return exp(x), sigmoid(x)")
    assert_same(f(floats(3)), (floats(3), 1 / (1 + np.exp(-floats(3)))))


def test_annotations_bind_sizes_and_convert_numbers():
    f = function("""
        def f(x: "f32[..., 2 * N]", v: [N], rate: f64, bias: [N] = None, size: int | tuple = 1, scale: float = 2):
            return N, rate, bias is None, size, scale / 4
    """)
    count, rate, *rest = f(floats(5, 6), floats(3), 0.1, size=[1, 2])
    assert (count, rate.dtype, rate, rest) == (3, np.float64, 0.1, [True, (1, 2), 0.5])


def test_a_program_of_thousands_of_statements():
    lines = [f"    x{n + 1} = x{n}[::-1] + 1\n" for n in range(4000)]
    assert_same(function("def f(x0):\n" + "".join(lines) + "    return x4000")(floats(3)), floats(3) + 4000)


SIZED = [
    "return x * 2 + x[0], sum(x, axis=0), mean(x), len(x)",
    "return x[1:] - x[:-1], x[::2], x[-1], x[:5], flip(x, 0), x[3]",
    "return x.reshape(-1), x.reshape(len(x), 2, 2), x.reshape(-1, 2), x.T.reshape(-1)",
    "return concat([x, x[:1], x]), pad(x, (1, 2), (0, 0)), x @ x.T, arange(len(x))",
    "y[i, j] = x[i + 2, j] - x[i, j]\nreturn y",
    "y[i] = sum(x[k, 0] for k in range(i + 1)) + x[i, 1]\nreturn y",
    "h = 0\nfor t in range(len(x)):\n    h = h * 0.5 + x[t]\nreturn h",
    "if len(x) > 5:\n    return x[5]\nreturn x[0] * len(x)",
    "return x + ones((len(x) % 2 * (len(x) - 1) + 1, 1)), [k for k in range(len(x))]",
    "return softmax(x, axis=0), argmax(x), cumsum(x, 0), grad(sum(x[1:] ** 2), x)",
]


@pytest.mark.parametrize("body", SIZED)
def test_a_changing_leading_size_gives_what_a_constant_one_does(body):
    text = "def f(x):\n" + "".join(f"    {line}\n" for line in body.split("\n"))
    changing = function(text)
    for length in (9, 4, 7, 5, 6):
        assert_same(changing(floats(length, 4)), function(text)(floats(length, 4)))


@pytest.mark.parametrize(
    ("body", "expected"), [("return x[3]", "out of bounds"), ("y[i] = x[i + 3]\n    return y", "no room")]
)
def test_a_size_that_is_too_small_is_still_an_error(body, expected):
    f = function(program("def f(x):\n    " + body))
    for length in (9, 8):
        f(integers(*range(length)))
    with pytest.raises(einloom.Error, match=expected):
        f(integers(0, 1, 2))
