"""Cuts text that is too long for a model into pieces that fit."""

import re
from collections.abc import Callable

# The match is the punctuation and any closing quotes; the cut falls after it.
_SENTENCE_END = re.compile(r"""[.!?…।؟]["'”’»)\]]*(?= )|[。！？]["'”’」』）]*""")


def split_to_fit(line: str, fits: Callable[[str], bool]) -> list[str]:
    """Cuts at sentence ends, else at spaces, else anywhere. Only spaces are lost."""
    sentences, start = [], 0
    for match in _SENTENCE_END.finditer(line):
        if not _is_abbreviation(line, match):
            sentences.append(line[start : match.end()].strip())
            start = match.end()
    sentences.append(line[start:].strip())
    return [piece for sentence in sentences if sentence for piece in _halve(sentence, fits)]


def _is_abbreviation(line: str, end: re.Match[str]) -> bool:
    """A full stop after an initial or a title."""
    if end[0] != ".":
        return False
    word = line[max(0, end.start() - 4) : end.start()].rpartition(" ")[2]
    return word in ("Mr", "Mrs", "Ms", "Dr", "St") or (len(word) == 1 and word.isupper())


def _halve(piece: str, fits: Callable[[str], bool]) -> list[str]:
    if len(piece) == 1 or fits(piece):
        return [piece]
    middle = len(piece) // 2
    spaces = [i for i in (piece.rfind(" ", 0, middle), piece.find(" ", middle)) if i > 0]
    cut = min(spaces, key=lambda i: abs(i - middle), default=middle)
    return _halve(piece[:cut].strip(), fits) + _halve(piece[cut:].strip(), fits)
