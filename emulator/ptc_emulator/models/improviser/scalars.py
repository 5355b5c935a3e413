"""Guesses at a string or a number for a schema, the plainest first. The caller checks them."""

import math
from collections.abc import Iterator
from fractions import Fraction

from ptc_emulator.models.improviser.patterns import strings_like
from ptc_emulator.wire.blocks import Json

_LONGEST_STRING = 10_000
# Names and addresses are those reserved for documentation, since a real tool may act on them.
_FORMATS = {
    "date": "2025-01-{:02}",
    "date-time": "2025-01-{:02}T12:00:00Z",
    "time": "12:{:02}:00Z",
    "duration": "PT{}H",
    "email": "user{}@example.com",
    "idn-email": "user{}@example.com",
    "hostname": "host{}.example.com",
    "ipv4": "192.0.2.{}",
    "ipv6": "2001:db8::{}",
    "uri": "https://example.com/{}",
    "iri": "https://example.com/{}",
    "json-pointer": "/{}",
    "url": "https://example.com/{}",
    "uuid": "00000000-0000-4000-8000-{:012}",
}


def strings(schema: Json, count: int) -> Iterator[str]:
    shortest = min(int(schema.get("minLength", 0)), _LONGEST_STRING)
    longest = int(schema.get("maxLength", _LONGEST_STRING))
    numbers = range(1, count + 1)
    if template := _FORMATS.get(schema.get("format", "")):
        yield from map(template.format, numbers)
    if "pattern" in schema:
        for text in strings_like(schema["pattern"], shortest, count):
            yield text.ljust(shortest, "x")
    for number in numbers:
        yield f"example-{number}".ljust(shortest, "x")[-longest:] if longest else ""


def numbers(schema: Json, count: int, *, whole: bool) -> Iterator[float]:
    lows = [_exact(schema[key]) for key in ("minimum", "exclusiveMinimum") if key in schema]
    highs = [_exact(schema[key]) for key in ("maximum", "exclusiveMaximum") if key in schema]
    step = _exact(schema.get("multipleOf", 1))
    step = Fraction(step.numerator) if whole else step
    nearest = math.ceil(min([max([Fraction(1), *lows]), *highs]) / step)
    reach = range(count + 2)
    guesses = [(nearest + sign * distance) * step for sign in (1, -1) for distance in reach]
    if lows and highs:
        guesses += [max(lows) + (min(highs) - max(lows)) / (2 + each) for each in reach]
    for guess in guesses:
        yield int(guess) if guess.denominator == 1 and abs(guess) < 2**63 else float(guess)


def _exact(number: float) -> Fraction:
    return Fraction(str(number))
