"""How much repetition is ordinary text, and so passes the search's loop guard."""

import re

_REPEATS = 2  # Of anything.
_WHOLE = 3  # Of a word or a character: "no no no", "...", "III".
_DIGITS, _DIGIT_GROUPS = 6, 3  # "A million" and "a billion" have more zeros than they show.

# One pattern for units of any length would take a fiftieth of a small model's decoding time.
_SHORT_UNITS = re.compile(r"(.{1,6}?)\1\1\1*")
_PHRASES = re.compile(r" ((?:[^ ]++ ){1,16}?)\1\1\1*")
_NOT_WORDS = re.compile(r"\W\W+|[^\w ]")


def runs_of(subword: str) -> tuple[int, int]:
    """How often in a row any translation may have a subword, and a longer block that ends in it.

    A subword that starts a word starts with a space.
    """
    if subword.strip().isdigit():
        return max(_DIGITS // len(subword), _DIGIT_GROUPS), _DIGIT_GROUPS
    return _WHOLE if len(subword) == 1 or subword[0] == " " else _REPEATS, _REPEATS


def repeats_in(line: str) -> int:
    """How often in a row a translation of this line may repeat itself."""
    most, line = _REPEATS, f" {line.lower()} "
    for match in [*_SHORT_UNITS.finditer(line), *_PHRASES.finditer(_NOT_WORDS.sub(" ", line))]:
        unit, count = match[1], len(match[0]) // len(match[1])
        if count > (runs_of(unit)[0] if len(unit) == 1 else _REPEATS):
            most = max(most, count + 1)  # Words and commas may fall differently.
    return most
