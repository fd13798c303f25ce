"""Makes a program from a seed. Each statement is run with NumPy as it is made, so the next knows every shape."""

import math
import random
from textwrap import indent

import numpy as np
from numpy_meaning import namespace
from random_program import Code, Program, code, names_in

SMOOTH_FORMS = ("tanh({})", "sin({})", "cos({})", "exp(-abs({}))", "log(2 + sin({}))", "sqrt(1 + ({}) ** 2)")
INTEGER_FORMS = ("({} // 3)", "({} % 5)", "({} >> 1)", "({} & 6)", "({} ^ {})", "{}.astype(i8).astype(DTYPE)")
EXACT_FORMS = ("({} < {}).astype(DTYPE)", "where({} >= 1, {}, {})", "{}.astype(i64).astype(DTYPE)")
EXTREME_FORMS = (*EXACT_FORMS[:2], "(0 * {})")
COMMON_FORMS = ("({} + {})", "({} - {})", "({} * {})", "({} * {})", "maximum({}, {})", "minimum({}, {})")
COMMON_FORMS += ("abs({})", "(-{})", "(2 * {})", "({} + 1)")
LARGEST_VALUE = 2000  # Products of a few such integers are still exact, or else are rejected as too large.


def joined(parts, separator=", "):
    return code(separator.join(["{}"] * len(parts)), *parts)


class Generator:
    """What both kinds of statement share: arguments, arithmetic, and the values so far."""

    def __init__(self, seed, is_large, is_extreme):
        self.source = random.Random(seed)
        self.is_large, self.is_extreme = is_large, is_extreme
        self.dtype, self.is_exact = self.pick(
            ("f32", True), ("f32", True), ("i32", True), ("i64", True), ("f32", False), ("f64", False), ("f64", False)
        )
        if is_extreme:
            self.dtype, self.is_exact = self.pick("f32", "f32", "f64"), True
        self.values = namespace()
        self.setup, self.statements, self.tensors = [], [], []
        self.counters = {}  # The loops that are open: each variable's number of iterations.
        self.count = 0
        self.batch_size = None

    def pick(self, *choices):
        return self.source.choice(choices)

    def chance(self, probability):
        return self.source.random() < probability

    def new_name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def extents(self, count, points):
        """Sizes around the widths of vectors and tiles, whose product is within `points`."""
        choices = (3, 4, 16, 17, 31, 64, 100, 129, 300, 1000) if self.is_large else (1, 2, 3, 4, 5, 7, 8, 9, 16, 19, 33)
        sizes = [self.pick(*choices) for _ in range(count)]
        while math.prod(sizes) > points * (400 if self.is_large else 1):
            sizes[sizes.index(max(sizes))] //= 2
        return sizes

    def prepare(self, name, value):
        self.setup.append(f"{name} = {value}")
        exec(self.setup[-1], self.values)
        return name

    def argument(self, shape):
        """A new argument, which may be permuted, strided or reversed in memory."""
        order = list(range(len(shape)))
        steps = [1] * len(shape)
        if self.chance(0.25):
            self.source.shuffle(order)
            steps[self.pick(*order)] = self.pick(1, 2, -1)
        stored = tuple(shape[order.index(axis)] * abs(steps[axis]) for axis in range(len(shape)))
        contents = f"data({self.count}, {stored}, {self.dtype}, {3 if self.is_exact else 0})"
        buffer = self.prepare(self.new_name("buffer"), contents)
        view = f"permute({buffer}[{', '.join(f'::{step}' for step in steps)}], {tuple(order)})"
        is_plain = order == sorted(order) and set(steps) == {1}
        self.tensors.append(self.prepare(self.new_name("x"), buffer if is_plain else view))
        return self.tensors[-1]

    def positions(self, length, size):
        """A new argument that holds `length` subscripts for an axis of `size`, with repeats."""
        return self.prepare(self.new_name("ids"), f"data({self.count}, {length}, i64, {size}) % {size}")

    def recent_tensor(self):
        return self.pick(*self.tensors, *self.tensors[-3:] * 2)

    def arithmetic(self, operand, depth):
        if depth == 0 or self.chance(0.2):
            return operand()
        forms = COMMON_FORMS + (EXTREME_FORMS if self.is_extreme else EXACT_FORMS if self.is_exact else SMOOTH_FORMS)
        forms += INTEGER_FORMS if self.dtype[0] == "i" else ("{}.astype(f64).astype(DTYPE)",)
        form = self.pick(*forms).replace("DTYPE", self.dtype)
        return code(form, *(self.arithmetic(operand, depth - 1) for _ in range(form.count("{}"))))

    def summed(self, term, indices, *factors):
        """A sum of a product has a free order, which infinities would show, unless it is a plain dot product."""
        is_plain = factors and all(names_in(x.source) >= set(indices) and x.source.count("[") == 1 for x in factors)
        return code("({} - 1)", term) if self.is_extreme and not is_plain else term

    def accumulation(self, *operators):
        """Writes may add in any order, which huge values would show."""
        return self.pick(*(operator for operator in operators if not (self.is_extreme and operator[:1] in ("+", "-"))))

    def add(self, statement, name=None):
        """Keeps the statement, and says whether the values are still small enough to go on."""
        exec(statement.oracle, self.values)
        self.statements.append(statement)
        if name:
            self.tensors.append(name)
        return self.is_extreme or all(abs(self.values[x]).max(initial=0) <= LARGEST_VALUE for x in self.tensors)


class IndexNotation(Generator):
    def fitting_subscript(self, size, indices):
        """A subscript for an axis of `size`, and the guard that it needs, if any."""
        (i, extent), (j, other) = self.pick(*indices.items()), self.pick(*indices.items())
        step, shift = self.pick(1, 1, 2, 3), self.pick(1, 2)
        forms = [
            (i, extent - 1),
            (i, extent - 1),
            (f"{step}*{i} + {j}", step * (extent - 1) + other - 1),
            (f"{i} - {j} + {other - 1}", extent + other - 2),
            (f"{extent - 1} - {i}", extent - 1),
            (f"{i} // {step + 1}", (extent - 1) // (step + 1)),
            (f"({i} + {shift}*{j}) % {size}", 0),
            (str(self.source.randrange(size)), 0),
        ]
        if self.chance(0.15):
            return f"{step}*{i} - {shift}", f"(0 <= {step}*{i} - {shift}) & ({step}*{i} - {shift} < {size})"
        if self.chance(0.1):
            return f"{self.positions(extent, size)}[{i}]", None
        return self.pick(*(form for form, largest in forms if largest < size)), None

    def read_old_tensor(self, indices):
        tensor = self.recent_tensor()
        subscripts, guards = zip(
            *(self.fitting_subscript(size, indices) for size in self.values[tensor].shape), strict=True
        )
        value = code("{}[{}]", tensor, ", ".join(subscripts), oracle="read({}, {})")
        if not any(guards):
            return value
        guard = " & ".join(filter(None, guards))
        return code(
            "({0} if {1} else {3})",
            value,
            guard.replace("&", "and"),
            guard,
            self.pick(0, 0, 1),
            oracle="where({2}, {0}, {3})",
        )

    def read_new_argument(self, indices):
        """The reads of products and convolutions: bare indices in any order, and perhaps a window."""
        chosen = self.source.sample(list(indices), self.source.randint(max(1, len(indices) - 2), len(indices)))
        axes = [(index, indices[index]) for index in chosen]
        if len(axes) > 1 and self.chance(0.3):
            (i, extent), (j, other), step = axes.pop(), axes.pop(), self.pick(1, 1, 2)
            axes.insert(self.source.randint(0, len(axes)), (f"{step}*{i} + {j}", step * (extent - 1) + other))
        subscripts, shape = zip(*axes, strict=True)
        return code("{}[{}]", self.argument(shape), ", ".join(subscripts), oracle="read({}, {})")

    def element(self, indices):
        if self.chance(0.1):
            i, j = self.pick(*indices), self.pick(*indices)
            sides = self.element(indices), self.element(indices)
            guard = self.pick(f"{i} <= {j}", f"{i} % 2 == 0", f"{i} + {j} != 2")
            return code("({1} if {0} else {2})", guard, *sides, oracle="where({}, {}, {})")
        return self.read_old_tensor(indices) if self.tensors and self.chance(0.5) else self.read_new_argument(indices)

    def reduction(self, outer, inner):
        indices = outer | inner
        first, axes = next(iter(inner)), tuple(range(len(outer), len(indices)))
        names = ["sum"] * 5 + ["max", "min"] + (["any", "all"] if self.is_exact else ["mean"])
        names += ["prod"] * (math.prod(inner.values()) <= 4) + ["argmax", "argmin"] * (
            self.is_exact and len(inner) == 1
        )
        name = self.pick(*names)
        body = self.arithmetic(lambda: self.element(indices), self.pick(1, 2))
        factors = (self.read_new_argument(indices), self.element(indices)) if self.chance(0.4) else ()
        body = code("({} * {})", *factors) if factors else body
        if name == "sum":
            body = self.summed(body, inner, *factors)
        if name in ("any", "all"):
            body = code("{} > 0", body)
        limits, counted = dict(inner), "True"
        if name in ("sum", "max") and self.chance(0.25) and outer[i := self.pick(*outer)] <= inner[first]:
            limits[first], counted = f"{i} + 1", f"{first} <= {i}"
        ranges = " ".join(f"for {index} in range({limit})" for index, limit in limits.items())
        value = code(
            "{0}({1} {2})",
            name,
            body,
            ranges,
            axes,
            counted,
            ", ".join(indices),
            oracle="reduced('{0}', {1}, {3}, {4}, {5})",
        )
        return code("{}.astype({})", value, self.dtype) if name[0] == "a" else value

    def definition(self):
        outer_count, inner_count = self.pick(1, 2, 2, 3, 4), self.pick(0, 1, 1, 2)
        sizes = self.extents(outer_count + inner_count, 3000)
        outer, inner = (
            dict(zip("ijpq", sizes[:outer_count], strict=False)),
            dict(zip("kr", sizes[outer_count:], strict=False)),
        )
        value = self.reduction(outer, inner) if inner else self.arithmetic(lambda: self.element(outer), 2)
        if inner and self.chance(0.4):
            value = code(self.pick("{} + {}", "maximum({}, {})", "{} * {}"), value, self.element(outer))
        return self.define(value, outer, inner, list(outer.values()))

    def define(self, value, outer, inner, stated_shape):
        for index in outer:
            if index not in names_in(value.source):
                value = code("{} + ({} % 3).astype({})", value, index, self.dtype)
        name = self.new_name("y")
        statement = code(
            "{0}: [{1}]\n{0}[{2}] = {3}",
            name,
            joined(stated_shape),
            ", ".join(outer),
            value,
            ", ".join(outer | inner),
            joined([*outer.values(), *inner.values()]),
            oracle="{4}, = grids({5})\n{0} = defined({3}, {2})",
        )
        return self.add(statement, name)

    def indexed_write(self):
        """Writes through bare indices and positions from data, reading whatever it likes, the target included."""
        target = self.pick(*(name for name in self.tensors if self.values[name].flags.writeable))
        indices, subscripts = {}, []
        for index, size in zip("ijpqkruv", self.values[target].shape, strict=False):
            is_scattered = self.chance(0.3)
            indices[index] = self.source.randint(1, size + 2) if is_scattered else size
            subscripts.append(f"{self.positions(indices[index], size)}[{index}]" if is_scattered else index)
        shape = tuple(indices.values())
        value = code("{}[{}]", self.argument(shape), ", ".join(indices))
        if shape == self.values[target].shape and self.chance(0.7):
            mirrored = ", ".join(self.pick(index, f"{size - 1} - {index}") for index, size in indices.items())
            value = code("{} + {}[{}]", value, target, mirrored)
        statement = code(
            "{0}[{1}] {2} {3}",
            target,
            ", ".join(subscripts),
            self.accumulation("=", "+=", "-="),
            value,
            ", ".join(indices),
            joined(shape),
            oracle="{4}, = grids({5})\nscatter({0}, '{2}', {3}, ({1},), {4})",
        )
        return self.add(statement)


class Views(IndexNotation):
    def slice_of(self, size, length):
        """A slice that takes `length` elements from an axis of `size`."""
        for counter, count in self.counters.items():
            if count - 1 + length <= size and self.chance(0.4):
                return f"{counter}:{counter} + {length}"
        step = self.pick(*(step for step in (1, 1, 1, 2, 3, 4) if (length - 1) * step < size))
        span = (length - 1) * step + 1
        start = self.pick(0, size - span, self.source.randint(0, size - span))
        if self.chance(0.15):
            return f"{start + span - 1}:{start - 1 if start else ''}:{-step}"
        return f"{start or ''}:{start + span if start + span < size else ''}" + (f":{step}" if step > 1 else "")

    def position_in(self, size):
        for counter, count in self.counters.items():
            if count <= size and self.chance(0.7):
                return self.pick(counter, f"{size - 1} - {counter}", f"({counter} + 1) % {size}")
        return str(self.source.randrange(-size, size))

    def region(self, tensor):
        """Subscripts that leave at least one axis, and the shape that they leave."""
        sizes = self.values[tensor].shape
        kept = self.source.randrange(len(sizes))
        lengths = [
            self.pick(size, max(size - 1, 1), (size + 1) // 2, self.source.randint(1, size))
            if axis == kept or self.chance(0.75)
            else None
            for axis, size in enumerate(sizes)
        ]
        parts = [
            self.slice_of(size, n) if n else self.position_in(size) for size, n in zip(sizes, lengths, strict=True)
        ]
        return f"{tensor}[{', '.join(parts)}]", [length for length in lengths if length]

    def operand(self, shape, tensor=None):
        """A view of some tensor that broadcasts to `shape`."""
        tensor = tensor or self.recent_tensor()
        sizes, wanted, parts = list(self.values[tensor].shape), list(shape), []
        if len(sizes) > 1 and self.chance(0.2):
            tensor, sizes = f"{tensor}.T", sizes[::-1]
        while sizes or wanted:
            if sizes and wanted and sizes[0] >= wanted[0] and (len(sizes) <= len(wanted) or self.chance(0.6)):
                parts.append(self.slice_of(sizes.pop(0), wanted.pop(0)))
            elif len(sizes) >= len(wanted):
                parts.append(self.position_in(sizes.pop(0)))
            else:
                parts.append("None")
                wanted.pop(0)
        return f"{tensor}[{', '.join(parts)}]"

    def some_view(self, tensor):
        sizes = self.values[tensor].shape
        axis, other = self.source.randrange(len(sizes)), self.source.randrange(len(sizes))
        forms = [self.region(tensor)[0]] * 3
        forms += [f"flip({tensor}, {axis})", f"transpose({tensor}, {axis}, {other})", f"{tensor}.reshape(-1)"]
        forms += [f"{tensor}.reshape({parts}, -1)" for parts in (2, 3, sizes[-1]) if math.prod(sizes) % parts == 0]
        if len(sizes) == 2:
            forms.append(f"diagonal({tensor})")
        if len(sizes) < 4:
            forms.append(f"windows({tensor}, {axis}, {min(sizes[axis], self.pick(2, 3))}, {self.pick(1, 2)})")
            forms.append(f"broadcast_to({tensor}, {(2, *sizes)})")
        return self.pick(*forms)

    def overlapping_argument(self):
        self.tensors.append(self.prepare(self.new_name("x"), self.region(self.pick(*self.tensors))[0]))

    def view(self):
        name = self.new_name("y")
        return self.add(code("{} = {}", name, self.some_view(self.recent_tensor())), name)

    def computation(self):
        region, shape = self.region(self.recent_tensor())
        axis = self.source.randrange(len(shape))
        value = self.arithmetic(lambda: self.operand(shape), 2)
        forms = ["{0} + {1}", "{0} * {1}", "zeros_like({0})", "copy({0})", "stack([{0}, {0} - {1}], axis={2})"]
        forms += ["concat([{0} + {1}, {0}], axis={2})", "pad({0} + {1}, (1, 2))", "pad({0}, (0, 1), value=2)"]
        forms += [name + "({0} - {1}, axis={2}, keepdims=True)" for name in ("sum", "max")]
        forms += ["sum({0} * {1}, axis={2}, keepdims=True)"] * (1 + 4 * self.is_extreme)
        forms += ["sum({0} / abs({1}), axis={2}, keepdims=True)"] * 2 * self.is_extreme
        form = self.pick(*(form for form in forms if len(shape) < 4 or "stack" not in form))
        name = self.new_name("y")
        return self.add(code("{} = {}", name, code(form, region, value, axis), oracle="{} = computed({})"), name)

    def write_statement(self):
        target = self.pick(*(name for name in self.tensors if self.values[name].flags.writeable))
        region, shape = self.region(target)
        value = self.arithmetic(lambda: self.operand(shape, self.pick(target, None)), self.pick(0, 1, 1, 2))
        operator = (self.accumulation if self.counters else self.pick)("", "", "", "+", "-", "*")
        oracle = "{0} = computed({0} {1} ({2}))" if operator else "{0} = computed({2})"
        return code("{0} {1}= {2}", region, operator, self.pick(value, value, value, value, 1), oracle=oracle)

    def write(self):
        return self.add(self.write_statement())

    def loop_statement(self, carried):
        counter = self.new_name("t")
        self.counters[counter] = self.pick(0, 1, 2, 3, 3, 5)
        body = [self.write_statement() for _ in range(self.pick(0, 1, 1, 2))]
        if len(self.counters) == 1 and self.chance(0.2):
            body.append(self.loop_statement(carried))
        value = self.arithmetic(lambda: self.operand(self.values[carried].shape), 1)
        carry = code("{0} = {1} - {0}", carried, value, oracle="{0} = computed({1} - {0})")
        body.insert(self.source.randint(0, len(body)), carry)
        lines = joined(body, "\n")
        indented = Code(indent(lines.source, "    "), indent(lines.oracle, "    "))
        return code("for {} in range({}):\n{}", counter, self.counters.pop(counter), indented)

    def loop(self):
        carried = self.new_name("y")
        self.add(code("{} = copy({})", carried, self.region(self.recent_tensor())[0]), carried)
        return self.add(self.loop_statement(carried))


class Batches(IndexNotation):
    """Programs that suit any length of a leading axis. Its index is n, and no other axis is as long as it."""

    def __init__(self, seed, is_large, is_extreme):
        super().__init__(seed, is_large, is_extreme)
        self.batch_size = self.pick(211, 1009) if is_large else self.pick(6, 11, 23, 37)
        self.first = self.argument((self.batch_size,))

    def element(self, indices):
        others = {index: extent for index, extent in indices.items() if index != "n"}
        if self.chance(0.5):
            tensor = self.recent_tensor()
            subscripts = [self.old_subscript(size, others) for size in self.values[tensor].shape]
        else:
            subscripts = ["n"] * self.chance(0.6) + self.source.sample(list(others), self.pick(1, len(others)))
            tensor = self.argument([indices[index] for index in subscripts])
        return code("{}[{}]", tensor, ", ".join(subscripts), oracle="read({}, {})")

    def old_subscript(self, size, others):
        if size == self.batch_size:
            return self.pick("n", "n", "n", f"{self.first}.shape[0] - 1 - n", "n // 2")
        index, extent = self.pick(*others.items())
        return index if extent <= size else f"{index} % {size}"

    def definition(self):
        """n is either the result's first index or is reduced."""
        sizes = [self.pick(1, 3, 4, 8, 16, 19, 40) for _ in range(3)]
        outer = dict(zip("ij", sizes[: self.pick(1, 1, 2)], strict=False))
        inner = {"k": sizes[2]} if self.chance(0.6) else {}
        batch = {"n": self.batch_size}
        outer, inner = (batch | outer, inner) if self.chance(0.7) else (outer, batch | inner)
        indices = outer | inner
        limits = indices | {"n": f"{self.first}.shape[0]"}
        factors = self.element(indices), self.arithmetic(lambda: self.element(indices), 1)
        value = code("({} * {})", *factors)
        if inner:
            value = self.summed(value, inner, *factors)
            ranges = " ".join(f"for {index} in range({limits[index]})" for index in inner)
            parts = self.pick("sum", "sum", "max"), value, ranges, tuple(range(len(outer), len(indices)))
            oracle = "reduced('{0}', {1}, {3}, True, {4})"
            value = code("{0}({1} {2})", *parts, ", ".join(indices), oracle=oracle)
        return self.define(value, outer, inner, [limits[index] for index in outer])


def indices_steps(maker):
    kinds = [maker.definition] * 6 + [maker.indexed_write, maker.view]
    return [maker.definition, *maker.source.choices(kinds, k=maker.source.randint(0, 3))]


def views_steps(maker):
    for _ in range(maker.pick(1, 2)):
        maker.argument(maker.extents(maker.pick(1, 2, 2, 3), 600))
    if maker.chance(0.3):
        maker.overlapping_argument()
    kinds = [maker.view] * 3 + [maker.write] * 5 + [maker.computation] * 3 + [maker.loop] * 2
    return maker.source.choices([*kinds, maker.indexed_write, maker.definition], k=maker.source.randint(2, 7))


def batches_steps(maker):
    return [maker.definition] * maker.source.randint(1, 3)


FAMILIES = {"indices": (Views, indices_steps), "views": (Views, views_steps), "batches": (Batches, batches_steps)}


def generate(family, seed, is_large=False, is_extreme=False):
    kind, choose_steps = FAMILIES[family]
    maker = kind(f"{family} {seed}", is_large, is_extreme)
    with np.errstate(all="ignore"):
        if not all(step() for step in choose_steps(maker)):
            return generate(family, f"{seed}'", is_large, is_extreme)
    results = [name for name in maker.tensors[:-1] if name[0] == "y" and maker.chance(0.4)] + maker.tensors[-1:]
    parts = tuple(maker.setup), tuple(maker.statements), tuple(results)
    return Program(*parts, maker.dtype, maker.is_exact, maker.batch_size, is_extreme)
