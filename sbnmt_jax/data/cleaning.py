"""The one form in which a line of text is held."""

import re
import unicodedata

# French and Japanese spell with these. Other white space is only ever a gap between words.
_SPECIAL = "\xa0\u2007\u2009\u202f\u3000"
_SPECIAL_SPACE, _SPACES = re.compile(f"[{_SPECIAL}]"), re.compile(r"\s+")


def clean(line: str) -> str:
    """Composes accents, and tidies white space."""
    return tidy_spaces(unicodedata.normalize("NFC", line.replace("\ufeff", "")))


def tidy_spaces(line: str) -> str:
    """Makes each run of white space one space, unless it is all no-break or ideographic."""
    if not has_special_space(line):
        return plain_spaces(line)
    return _SPACES.sub(lambda run: " " if run[0].strip(_SPECIAL) else run[0], line.strip())


def has_special_space(line: str) -> bool:
    return not line.isascii() and bool(_SPECIAL_SPACE.search(line))


def plain_spaces(line: str) -> str:
    return " ".join(line.split())


def is_visible(line: str) -> bool:
    return any(unicodedata.category(c) not in ("Cc", "Cf", "Zs") for c in line)


def unsegment(line: str, joiner: str) -> str:
    """Undoes a segmentation that the user made, in which a joiner such as "@@" ends a subword."""
    return (f"{line} ".replace(f"{joiner} ", "").strip() or line) if joiner else line
