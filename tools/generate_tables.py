"""Writes jax_ascend_ops/_arithmetic/tables.py by driving Sollya. Run it with `make tables`.

Every polynomial that the package declares is fitted for relative error by `fpminimax`, once for
each grade, with the fewest terms that reach the grade's accuracy. Rational functions
are fitted by `rational_fit`. Given the names of fits, it refits only those and keeps the rest.
"""

import dataclasses
import functools
import hashlib
import math
import pathlib
import re
import subprocess
import sys
from fractions import Fraction

import mpmath
import numpy as np

from jax_ascend_ops._arithmetic import fits  # The package declares its fits as it is imported.
from tools import rational_fit

TARGET = pathlib.Path(__file__).parents[1] / "jax_ascend_ops" / "_arithmetic" / "tables.py"
CACHE = TARGET.parents[2] / "build" / "sollya"
INVERSE_PI_BITS = 1280  # The largest float64 exponent, and the 256 bits that follow it.
LN2_BITS = 128
CONSTANT_BITS = 188
RATIONAL_SAMPLES = 400
STAND_IN_TERMS = (12, 18, 27, 40, 60)
# Fitting differentiates its function, which takes minutes for some. This stands in for it: its
# Chebyshev interpolant, good to 100 bits or more. Accuracy is still measured against the function.
INTERPOLANT = """
    n = 48; middle = mid(span); half = sup(span) - middle; u = expand((x - middle) / half);
    angles = [||]; values = [||]; g = 0; last = u; this = 1;
    for j from 0 to n - 1 do {
        angle = round(pi * (j + 1/2) / n, 200, RN); angles = angles :. angle;
        values = values :. round(f(round(middle + half * cos(angle), 200, RN)), 200, RN);
    };
    for i from 0 to n - 1 do {
        total = 0;
        for j from 0 to n - 1 do total = round(total + values[j] * cos(i * angles[j]), 200, RN);
        g = g + round(total * min(i + 1, 2) / n, 200, RN) * this;
        next = roundcoefficients(horner(2 * u * this - last), [|200...|]); last = this; this = next;
    };
    g = horner(roundcoefficients(horner(g), [|200...|]));
"""


@dataclasses.dataclass(frozen=True)
class Grade:
    accuracy: float  # Bits of relative accuracy that the fit must reach.
    leading: int  # Significand bits of the first three coefficients, which pairs can hold.
    trailing: int  # Significand bits of the others.


GRADES = {
    "single": Grade(24.5, 24, 24),
    "single_pair": Grade(27, 35, 24),
    "half": Grade(32, 53, 53),
    "double": Grade(40, 53, 53),
    "double_pair": Grade(57, 78, 53),
    "single_extended": Grade(39, 53, 53),
    "double_extended": Grade(66, 106, 106),
}


def sollya(script):
    """The lines that Sollya prints for `script`, which are kept for the next run."""
    kept = CACHE / hashlib.sha256(script.encode()).hexdigest()
    if kept.exists():
        return kept.read_text().splitlines()
    preamble = "prec = 2000!; verbosity = 0!; display = powers!;"
    done = subprocess.run(
        ["sollya"], input=f"{preamble} {script} quit;", text=True, capture_output=True, check=True
    )
    CACHE.mkdir(parents=True, exist_ok=True)
    kept.write_text(done.stdout)
    return done.stdout.splitlines()


def number(text):
    """The value of Sollya's `m * 2^(e)`."""
    significand, _, exponent = text.partition(" * 2^")
    return int(significand) * Fraction(2) ** int(exponent.strip("()") or 0)


@functools.cache
def expression(fit):
    """The fit's function for Sollya. One that Sollya lacks becomes its Chebyshev interpolant."""
    if isinstance(fit.function, str):
        return fit.function
    even = fit.start is None
    with mpmath.workprec(400):
        low, high = (0, fit.reach**2) if even else (fit.start, fit.reach)
        inset = mpmath.ldexp(1, -100)  # A function may be 0/0 at an end, or in the middle.
        span = [low + inset, high - 2 * inset]
        function = functools.cache(lambda z: fit.function(mpmath, mpmath.sqrt(z) if even else z))
        for terms in STAND_IN_TERMS:
            polynomial, error = mpmath.chebyfit(function, span, terms, error=True)
            if error < 2.0**-80 * abs(polynomial[-1]):
                break
        else:
            raise SystemExit(f"no polynomial of {terms} terms can stand in for {fit.name}")
        first, *others = (mpmath.nstr(c, 70) for c in polynomial)
    variable = "x^2" if even else "x"
    return functools.reduce(lambda total, c: f"({c} + {variable} * {total})", others, f"({first})")


def fit_with(terms, fit, grade):
    """The coefficients of a fit with so many terms, and its accuracy in bits."""
    free = range(0 if fit.constant_term is None else 1, terms)
    # Relative error is 0/0 at zero, so a span starts beside it, or is too lopsided to sample it.
    step, start = (2, "2^-30") if fit.start is None else (1, f"{fit.start} + 2^-30")
    powers = ", ".join(str(step * i) for i in free)
    formats = ", ".join(str(grade.leading if i < 3 else grade.trailing) for i in free)
    preparation, guess = "g = f;" if fit.start is None else INTERPOLANT, ""
    if not isinstance(fit.function, str):
        preparation = "f = horner(roundcoefficients(horner(f), [|200...|])); g = f;"
    if fit.start is not None and fit.constant_term:
        # Remez's method stalls on a weight that vanishes inside the span, so round that off.
        preparation += "q = 0; for i from 1 to n - 1 do q = q + coeff(g, i) * x^(i - 1);"
        rest = f"remez(horner(q) / g * sqrt(x^2 + 2^-10), {terms - 2}, span, sqrt(x^2 + 2^-10) / g)"
        guess = f", horner(expand(x * {rest}))"
    lines = sollya(f"""
        prec = 200!; f = {expression(fit)}; span = [{start}; {fit.reach}];
        {preparation}
        p = fpminimax(g, [|{powers}|], [|{formats}|], span, relative, floating,
                      {fit.constant_term or 0}{guess});
        for i from 0 to {terms - 1} do coeff(p, {step} * i);
        dirtyinfnorm(p / f - 1, span);
    """)
    *coefficients, error = map(number, lines)
    return coefficients, -math.log2(error)


def shortest_fit(fit, name):
    grade = GRADES[name]
    wanted = grade.accuracy - fit.slack_by_grade.get(name, fit.slack)
    terms, before = max(3, int(grade.accuracy) // 11 + 1), -math.inf
    while True:
        coefficients, accuracy = fit_with(terms, fit, grade)
        if accuracy >= wanted:
            return coefficients, accuracy
        if accuracy < before + 0.01:
            raise SystemExit(f"{fit.name} stalls at {accuracy:.1f} of the {wanted} bits of {name}")
        before = accuracy
        # No later term adds twice the bits that the earlier ones did on average.
        terms += max(1, int((wanted - accuracy) / max(2 * accuracy / terms, 4)))


def literal(coefficient):
    """One hex float, or the sum of two where 53 bits are too few."""
    high = float(coefficient)
    low = float(coefficient - Fraction(high))
    return f'"{high.hex()} {low.hex()}"' if low else f'"{high.hex()}"'


def fixed_point(name, expression, bits):
    (line,) = sollya(f"floor({expression} * 2^{bits});")
    digits = f"{int(number(line)):0{bits // 4}x}"
    yield f"{name} = ("
    yield from (f'    "{digits[i : i + 64]}"' for i in range(0, len(digits), 64))
    yield ")"


def entry(name, label, coefficients, accuracy):
    yield f'    ("{name}", "{label}"): (  # {len(coefficients)} terms, {accuracy:.1f} bits'
    yield from (f"        {literal(c)}," for c in coefficients)
    yield "    ),"


def polynomial_entries(fit):
    for grade in fit.grades:
        yield from entry(fit.name, grade, *shortest_fit(fit, grade))


def rational_samples(fit):
    """Rows of arguments, values and weights, closer together towards the ends of the span."""
    (low, high), last = fit.span, RATIONAL_SAMPLES - 1
    if not isinstance(fit.function, str):
        x = low + (high - low) * (1 - np.cos(np.pi * np.arange(last + 1) / last)) / 2 + 2.0**-60
        with mpmath.workprec(200):
            functions = fit.function, fit.weight
            return x, *(np.array([float(f(mpmath, mpmath.mpf(t))) for t in x]) for f in functions)
    lines = sollya(f"""
        prec = 200!; f = {fit.function}; w = {fit.weight};
        for i from 0 to {last} do {{
            t = round({low} + ({high} - {low}) * (1 - cos(pi * i / {last})) / 2 + 2^-60, D, RN);
            t; round(f(t), D, RN); round(w(t), D, RN);
        }};
    """)
    return np.array([float(number(line)) for line in lines]).reshape(-1, 3).T


def rational_entries(fit):
    samples = rational_samples(fit)
    upper, lower, accuracy = rational_fit.fit(*samples, fit.terms, np.dtype(fit.dtype).type)
    yield from entry(fit.name, "numerator", list(map(Fraction, upper)), accuracy)
    if len(lower) > 1:
        yield from entry(fit.name, "denominator", list(map(Fraction, lower)), accuracy)


def kept_entries(name):
    return re.findall(
        rf'^    \("{name}", .*?^    \),', TARGET.read_text(), re.MULTILINE | re.DOTALL
    )


def source(names=()):
    yield '"""Generated by tools/generate_tables.py (`make tables`). Do not edit."""'
    yield ""
    yield "# fmt: off"
    yield "# Hexadecimal digits after the point."
    yield from fixed_point("INVERSE_PI", "(1 / pi)", INVERSE_PI_BITS)
    yield from fixed_point("LN2", "log(2)", LN2_BITS)
    yield "# The same, after one digit before the point."
    yield from fixed_point("LN_TWO_PI", "log(2 * pi)", CONSTANT_BITS)
    with mpmath.workprec(400):
        zero = mpmath.nstr(mpmath.findroot(mpmath.digamma, 1.5), 100)
    yield from fixed_point("DIGAMMA_ZERO", zero, CONSTANT_BITS)
    yield ""
    yield "# Constant term first. Two numbers in a string are to be added."
    yield "POLYNOMIALS: dict[tuple[str, str], tuple[str, ...]] = {"
    for name, fit in sorted((fits.DECLARED | fits.RATIONALS).items()):
        if names and name not in names:
            yield from kept_entries(name)
        else:
            yield from (rational_entries if name in fits.RATIONALS else polynomial_entries)(fit)
    yield "}"


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - {*fits.DECLARED, *fits.RATIONALS}:
        raise SystemExit(f"no fit is named {', '.join(sorted(unknown))}")
    TARGET.write_text("\n".join(source(sys.argv[1:])) + "\n")
