"""Programs that a C compiler's optimiser once got wrong."""

import numpy as np
import pytest

import einloom


def test_a_loop_that_reads_both_ways_is_not_deleted():
    source = "def f(x):\n    return x[::-1, 2, 2] + maximum(maximum(x[0, 1, 0], x[:, 2, 2]), abs(x[:, 2, 1]))"
    x = np.arange(36, dtype=np.float32).reshape(4, 3, 3) - 20
    wanted = x[::-1, 2, 2] + np.maximum(np.maximum(x[0, 1, 0], x[:, 2, 2]), abs(x[:, 2, 1]))
    np.testing.assert_array_equal(einloom.compile(source).f(x), wanted)


@pytest.mark.parametrize("dtype", ["f64", "f32", "i64"])
def test_a_part_of_a_constant_vector_keeps_its_last_zeros(dtype):
    shapes = [(ones, zeros) for ones in (2, 3, 4, 6, 18, 19, 20, 22) for zeros in (1, 2, 4)]
    fills = ", ".join(f"pad(full(({ones},), 7, {dtype}), (0, {zeros}))" for ones, zeros in shapes)
    results = einloom.compile(f"def f(): return {fills}").f()
    assert [result.tolist() for result in results] == [[7] * ones + [0] * zeros for ones, zeros in shapes]
