"""Programs that a C compiler's optimiser once got wrong."""

import numpy as np

import einloom


def test_a_loop_that_reads_both_ways_is_not_deleted():
    source = "def f(x):\n    return x[::-1, 2, 2] + maximum(maximum(x[0, 1, 0], x[:, 2, 2]), abs(x[:, 2, 1]))"
    x = np.arange(36, dtype=np.float32).reshape(4, 3, 3) - 20
    wanted = x[::-1, 2, 2] + np.maximum(np.maximum(x[0, 1, 0], x[:, 2, 2]), abs(x[:, 2, 1]))
    np.testing.assert_array_equal(einloom.compile(source).f(x), wanted)
