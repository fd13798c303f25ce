"""A random program, in the language and in NumPy, with the checks that compare the two and a way to shrink it."""

import re
from dataclasses import dataclass, replace
from textwrap import indent

import numpy as np
from numpy_meaning import namespace

import einloom

# An element is compared only if it is the same whichever of these replaces the sums that depend on their order.
STAND_INS = (np.nan, np.inf, -np.inf, 0, 1, -1)
GRADIENTS = """
def objective({parameters}):
    total = 0
    for y in program({copies}):
        flat = y.reshape(-1)
        total = total + sum(flat * sin(arange(flat.shape[0]).astype(f64) + 1))
    return total


def gradients({parameters}):
    return grad(objective({parameters}), [{floats}], allow_unused=True)
"""


@dataclass(frozen=True)
class Code:
    """The same thing said twice."""

    source: str
    oracle: str


def code(template, *parts, oracle=None):
    """Fills a template, and its NumPy version if that differs, with strings, numbers and other Code."""
    return Code(
        template.format(*(getattr(part, "source", part) for part in parts)),
        (oracle or template).format(*(getattr(part, "oracle", part) for part in parts)),
    )


def names_in(text):
    return set(re.findall(r"\w+", text))


@dataclass(frozen=True)
class Program:
    setup: tuple  # Python lines that make the buffers, and the arguments as views of them.
    statements: tuple
    results: tuple
    dtype: str
    is_exact: bool  # Every value is a small integer, so comparisons cannot be upset by rounding.
    batch_size: int | None  # The length of the leading axes that may have any other.
    is_extreme: bool = False  # Those integers are scaled to the ends of the range, among infinities and NaN.

    @property
    def parameters(self):
        used = names_in(" ".join([*(statement.source for statement in self.statements), *self.results]))
        return [name for line in self.setup if (name := line.split()[0]) in used]

    @property
    def returned(self):
        """The results, and any definition that nothing else uses, because that would be an error."""
        text = "\n".join(statement.source for statement in self.statements)
        unused = [name for name in re.findall(r"(y\d+): \[", text) if len(re.findall(rf"{name}\b", text)) == 2]
        return list(dict.fromkeys([*self.results, *unused]))

    def function(self, side):
        lines = [getattr(statement, side) for statement in self.statements] + [f"return {', '.join(self.returned)},"]
        return f"def program({', '.join(self.parameters)}):\n" + indent("\n".join(lines), "    ") + "\n"

    def text(self, side):
        floats = [name for name in self.parameters if not name.startswith("ids")]
        return self.function(side) + GRADIENTS.format(
            parameters=", ".join(self.parameters),
            copies=", ".join(f"copy({name})" for name in self.parameters),
            floats=", ".join(floats),
        )

    def fresh(self, stand_in=None):
        """A namespace with the NumPy functions and new arguments; those arguments; and the memory under them."""
        names = namespace(self.is_extreme, stand_in)
        exec("\n".join(self.setup) + "\n" + self.text("oracle"), names)
        buffers = [value for name, value in names.items() if name.startswith("buffer")]
        return names, [names[name] for name in self.parameters], buffers

    def __str__(self):
        wanted, lines = set(self.parameters), []
        for line in reversed(self.setup):
            if line.split()[0] in wanted:
                wanted |= names_in(line)
                lines.insert(0, f"# {line}\n")
        return "# With extreme data.\n" * self.is_extreme + "".join(lines) + self.function("source")


def are_same(a, b):
    return (a == b) | (np.isnan(a) & np.isnan(b))


def where_same(outcomes):
    """For each array of the outcomes, the elements on which all agree."""
    return [np.all([are_same(x, arrays[0]) for x in arrays], axis=0) for arrays in zip(*outcomes, strict=True)]


def difference(got, wanted, tolerance, is_compared):
    if got.shape != wanted.shape or got.dtype != wanted.dtype:
        return f"is {got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
    is_close = abs(got - wanted) <= tolerance * (1 + abs(wanted).max(initial=0))
    wrong = is_compared & ~(is_close | are_same(got, wanted))
    if wrong.any():
        first = tuple(np.argwhere(wrong)[0].tolist())
        return f"has {wrong.sum()} wrong of {wrong.size}: {got[first]} at {first}, not {wanted[first]}"
    return None


def for_any_batch(program, function, target):
    """Shows the function a longer batch, so that the next call compiles it for any length."""
    function = function.on(target)
    if program.batch_size:
        _, arguments, _ = program.fresh()
        show = function if target == "reference" else function.explain  # Explaining compiles nothing.
        show(*(np.concatenate([x, x]) if len(x) == program.batch_size else x for x in arguments))
    return function


def outcome(program, function=None, stand_in=None, change=None):
    """The results, and then the arguments' memory. Without a function, they are NumPy's."""
    names, arguments, buffers = program.fresh(stand_in)
    if change:
        buffer, position, value = change
        buffers[buffer].flat[position] = value
    return [*(function or names["program"])(*arguments), *buffers]


def first_difference(program, got, wanted, tolerance, compared):
    for n, (ours, theirs, is_compared) in enumerate(zip(got, wanted, compared, strict=True)):
        if found := difference(ours, theirs, tolerance, is_compared):
            return f"{program.returned[n]} {found}" if n < len(program.returned) else f"an argument's memory {found}"
    return None


def value_fault(program, function):
    wanted = outcome(program)
    compared = where_same([wanted, *(outcome(program, stand_in=x) for x in STAND_INS if program.is_extreme)])
    tolerance = 0 if program.is_exact else {"f32": 2e-4, "f64": 1e-10}[program.dtype]
    return first_difference(program, outcome(program, function), wanted, tolerance, compared)


def window_fault(program, function):
    """Changes one input at a time. Each output that NumPy shows to be out of its reach must keep every bit."""
    buffers, source = program.fresh()[2], np.random.default_rng(len(program.setup))
    before, values = outcome(program, function), (np.nan, np.inf, -np.inf, 1e30)
    for buffer in source.permutation(len(buffers))[:2]:
        position = source.integers(buffers[buffer].size)
        changes = [(buffer, position, value) for value in values]
        unreached = where_same([outcome(program, change=change) for change in (None, *changes)])
        for change in changes[0], changes[-1]:
            if found := first_difference(program, outcome(program, function, change=change), before, 0, unreached):
                return f"with {change[2]} at {position} of buffer number {buffer}, {found}"
    return None


def gradient_fault(program, module, target):
    """Compares each gradient, along a random direction, with a central difference of the NumPy version."""
    names, arguments, _ = program.fresh()
    gradients = for_any_batch(program, module.gradients, target)(*arguments)
    floats = [position for position, argument in enumerate(arguments) if argument.dtype == np.float64]
    for position, gradient in zip(floats, gradients, strict=True):
        direction = np.random.default_rng(position).normal(size=gradient.shape)

        def slope(step, position=position, direction=direction):
            ends = [
                [*arguments[:position], arguments[position] + s * direction, *arguments[position + 1 :]]
                for s in (step, -step)
            ]
            return (names["objective"](*ends[0]) - names["objective"](*ends[1])) / (2 * step)

        ours, scale = (gradient * direction).sum(), 1 + np.linalg.norm(gradient)
        # A long step may cross a kink and a short one drowns in rounding, so one agreement is enough.
        if not any(abs(slope(step) - ours) <= 1e-4 * scale for step in (1e-6, 1e-4, 1e-8)):
            return f"the gradient of {program.parameters[position]} has slope {ours}, not {slope(1e-6)}"
    return None


@np.errstate(all="ignore")
def fault(program, target):
    """Describes how the target disagrees with NumPy, or returns None."""
    try:
        module = einloom.compile(program.text("source"))
        function = for_any_batch(program, module.program, target)
        found = value_fault(program, function)
        if not found and not program.is_exact:
            found = window_fault(program, function)
        if not found and program.dtype == "f64" and not program.is_exact:
            found = gradient_fault(program, module, target)
    except einloom.Error as error:
        return str(error)
    return found


@np.errstate(all="ignore")
def has_meaning(program):
    if not program.results:
        return False
    try:
        names, arguments, _ = program.fresh()
        names["program"](*arguments)
    except (NameError, ValueError, IndexError):
        return False
    return True


def smaller_programs(program):
    for n in range(len(program.results)):
        yield replace(program, results=program.results[:n] + program.results[n + 1 :])
    for n in reversed(range(len(program.statements))):
        yield replace(program, statements=program.statements[:n] + program.statements[n + 1 :])
    for n, statement in enumerate(program.statements[:-1]):
        if name := re.match(r"y\d+", statement.source):
            yield replace(program, statements=program.statements[: n + 1], results=(name[0],))


def shrink(program, still_fails):
    """Drops results and statements for as long as the failure stays."""
    for candidate in smaller_programs(program):
        if has_meaning(candidate) and still_fails(candidate):
            return shrink(candidate, still_fails)
    return program
