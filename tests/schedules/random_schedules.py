"""Functions, and schedules for them that take their choices from a seed."""

import random

from schedule_support import PRODUCTS

import einloom

OTHERS = einloom.compile("""
def pooled(a, b):
    x = pad(a, (1, 1))
    y[i, j] = max(x[i, j + r] - b[r, j]) + sum(a[i, k] * b[0, k])
    return y

def mapped(a, b):
    return exp(a[::-1, 1:]) * b.T
""")
CASES = [
    (PRODUCTS.product, [(21, 37), (37, 50)]),
    (PRODUCTS.batched, [(2, 9, 20), (2, 35, 20)]),
    (PRODUCTS.convolution, [(2, 6, 5, 7), (18, 6, 3, 3)]),
    (PRODUCTS.capsule, [(1, 3, 5, 5, 4, 4), (5, 3, 3, 3, 4, 4)]),
    (OTHERS.pooled, [(11, 19), (3, 19)]),
    (OTHERS.mapped, [(13, 22), (21, 13)]),
]

# The steps take their choices from a list of dice, so that they fit whatever loops the kernel has.
HELPERS = """
def pick(options, n):
    return options[dice()[n % len(dice())] % len(options)]

def shuffled(items, n):
    if len(items) < 2:
        return items
    first = pick([place for place in range(len(items))], n)
    return [items[first]] + shuffled(items[:first] + items[first + 1:], n + 1)

def nest(axes, reduced, tile, tiled):
    tasks = [loop for n, loop in enumerate(axes) if pick([0, 0, 1], n) and loop not in tiled]
    outer = [loop for loop in axes + reduced if loop not in tasks]
    for n, loop in enumerate([loop for loop in shuffled(axes, 3) if loop not in tasks][:pick([0, 1, 2], 7)]):
        if not target.is_grid:
            spread(loop, grain=pick([1, 2, 3], 8 + n))
    cut = [loop for n, loop in enumerate(axes + reduced) if pick([0, 1], 10 + n)]
    inner = [split(loop, pick([1, 2, 3, 5], 20 + n)) for n, loop in enumerate(cut)]
    serial = shuffled(outer, 30) + shuffled(inner, 40)
    reorder(*tasks, *serial, *tile)
    for loop in tasks:
        bind(loop)
    return serial

def place(serial, memories):
    for operand in range(kernel.operands):
        if memories[operand % 2] or pick([0, 1], 50 + operand):
            loop = pick(serial, 52 + operand)
            compute(operand, before=loop, memory=memories[operand % 2])
            if pick([0, 0, 1], 54 + operand):
                double_buffer(loop)
    if kernel.operands:
        accumulate(pick([serial[0]] * 3 + serial, 56), memory=memories[2])
"""
VECTORS = """
def vectors():
    axes, reduced = loops()
    if len(axes) > 2 and pick([0, 1], 60):
        axes = axes[:-2] + [merge(axes[-2], axes[-1])]
    column = pick(axes + reduced, 61)
    lane = [vectorize(split(column, target.lanes))] if target.lanes > 1 and pick([0, 1, 1], 62) else []
    rows = shuffled(axes + reduced, 63)[:pick([0, 1, 2], 64)]
    copies = [unroll(split(loop, pick([1, 2, 3], 65 + n))) for n, loop in enumerate(rows)]
    place(nest(axes, reduced, copies + lane, rows + [column]), [None] * 3)
"""
INSTRUCTION = """
def instruction():
    t = tile(instruction=True)
    require(t.instruction is not None)
    three = [merge(*t.rows), merge(*t.columns), merge(*t.depth)]
    unit = [split(loop, size) for loop, size in zip(three, t.shape)]
    use(t.instruction, *unit)
    copies = [unroll(split(loop, pick([1, 2], 60 + n))) for n, loop in enumerate(three) if pick([0, 1], 63 + n)]
    serial = nest(t.batch + t.outer + three[:2], t.steps + three[2:], copies + unit, three)
    place(serial, pick([["input", "weight"], ["weight", "input"]], 66) + ["accumulator"])
"""
THREADS = """
def threads():
    axes, reduced = loops()
    tiled = shuffled(axes, 60)[:pick([1, 2], 61)]
    copies = [unroll(split(loop, pick([1, 2, 3], 62 + n))) for n, loop in enumerate(tiled) if pick([0, 1], 64 + n)]
    shared = tiled + shuffled(reduced, 66)[:pick([0, 1], 67)]
    bound = [bind(split(loop, pick([2, 4], 68 + n)), pick([1, 2, 2, 2], n)) for n, loop in enumerate(shared)]
    serial = nest(axes, reduced, shuffled(bound, 5) + copies, [])
    if serial:
        place(serial, [None] * 3)
"""


def scheduled(function, steps, seed):
    dice = random.Random(seed).choices(range(720), k=71)
    return function.with_schedule(f"def _dice():\n    return {dice}\n" + (HELPERS + steps).replace("dice", "_dice"))
