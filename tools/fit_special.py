#!/usr/bin/env python3
"""Writes library/special_polynomials.ein, the polynomials behind library/special.ein.

Each interpolates a smooth function of u in [-1, 1] at Chebyshev's points, and keeps the terms that f32 or f64 can see.
It needs mpmath, which comes with PyTorch.
"""

import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path

import mpmath
from mpmath import mp, mpf

POINTS = 48
# The significant bits of a dtype, and the digits that it takes to write one of its numbers.
F32, F64 = (24, 9), (53, 17)


def erfcx(u: mpf) -> mpf:
    share = (u + 1) / 2
    x = 3 * share / (1 - share)
    return ((1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1) / share


def erfinv_ratio(depth: mpf) -> mpf:
    """erfinv(x) / x, where 1 - x * x is exp(-depth)."""
    x = mp.sqrt(-mp.expm1(-depth))
    log_of_rest = -depth - mp.log1p(x)
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) - log_of_rest, 0.9 * mp.sqrt(depth)) / x


def erfinv_over_root(root: mpf) -> mpf:
    return erfinv_ratio(root * root) / root


def lgamma(u: mpf) -> mpf:
    x = 3 * (2 + u) / (2 - u)
    return mp.loggamma(x) / ((x - 1) * (x - 2))


def bessel(order: int, u: mpf) -> mpf:
    x = 16 / (u + 1)
    return mp.sqrt(x) * mp.exp(-x) * mp.besseli(order, x)


FITS: dict[str, tuple[str, Callable[[mpf], mpf]]] = {
    "erfcx": ("((1 + 2 x) erfcx(x) - 1) / s, where s = x / (x + 3) and u = 2 s - 1", erfcx),
    "erfinv_center": (
        "erfinv(x) / x, where d = -log(1 - x x) is at most 6 and u = d / 3 - 1",
        lambda u: erfinv_ratio(3 * (u + 1)),
    ),
    "erfinv_middle": (
        "erfinv(x) / (x sqrt(d)), where d is from 6 to 25 and u = 0.75 sqrt(d) - 2.75",
        lambda u: erfinv_over_root((u + 2.75) / 0.75),
    ),
    "erfinv_tail": (
        "erfinv(x) / (x sqrt(d)), where d is from 25 to 750 and u = 7.5 d ** -0.25 - 2.375",
        lambda u: erfinv_over_root((7.5 / (u + 2.375)) ** 2),
    ),
    "lgamma": ("lgamma(x) / ((x - 1) (x - 2)), where x is from 1 to 9 and u = 2 (x - 3) / (x + 3)", lgamma),
    "i0": ("sqrt(x) i0e(x), where x is at least 8 and u = 16 / x - 1", partial(bessel, 0)),
    "i1": ("sqrt(x) i1e(x), where x is at least 8 and u = 16 / x - 1", partial(bessel, 1)),
}


def chebyshev_series(function: Callable[[mpf], mpf]) -> list[mpf]:
    angles = [mp.pi * (n + mpf("0.5")) / POINTS for n in range(POINTS)]
    values = [function(mp.cos(angle)) for angle in angles]
    sums = [mp.fdot(values, [mp.cos(degree * angle) for angle in angles]) for degree in range(POINTS)]
    return [total * (2 if degree else 1) / POINTS for degree, total in enumerate(sums)]


def as_powers(series: list[mpf]) -> list[mpf]:
    """Return the coefficients of 1, u, u * u and so on."""
    total = [mpf(0)] * len(series)
    previous, current = [0, 1], [1]  # T(-1) is T(1), so the recurrence holds from the start.
    for weight in series:
        for power, coefficient in enumerate(current[: len(series)]):
            total[power] += weight * coefficient
        doubled = [0, *(2 * coefficient for coefficient in current)]
        previous, current = current, [a - b for a, b in zip(doubled, [*previous, 0, 0], strict=False)]
    return total


def table(series: list[mpf], bits: int, digits: int, indent: str) -> str:
    negligible = mpmath.ldexp(abs(series[0]), -bits - 1)
    count = next(n for n in range(POINTS) if sum(map(abs, series[n:])) < negligible)
    numbers = ", ".join(f"{float(coefficient):.{digits}g}" for coefficient in as_powers(series[:count]))
    opening = indent + "return ("
    return textwrap.fill(
        numbers + ")", 120, initial_indent=opening, subsequent_indent=" " * len(opening), break_on_hyphens=False
    )


def main() -> None:
    mp.dps = 40
    parts = ["# Written by tools/fit_special.py. Each function gives the coefficients of 1, u, u * u and so on."]
    for name, (meaning, function) in FITS.items():
        series = chebyshev_series(function)
        lines = [f"def _{name}_terms(is_f64: bool):", f'    """{meaning}."""', "    if is_f64:"]
        parts.append("\n".join([*lines, table(series, *F64, " " * 8), table(series, *F32, " " * 4)]))
    (Path(__file__).parents[1] / "library/special_polynomials.ein").write_text("\n\n\n".join(parts) + "\n")


if __name__ == "__main__":
    main()
