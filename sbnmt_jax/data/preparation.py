"""From a user's text to the pieces that a model translates, and from their translations back."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import regex
import sentencex

from sbnmt_jax.data import cleaning, languages

_ADDRESS = re.compile(  # Possessive throughout, since a word may be a megabyte long.
    r"\W*+(?:(?:[a-z]++://|www\.)[!-.0-~]*+(?:/\S*+)?|[a-z0-9.+_-]++@[a-z0-9.-]++)\W*+", re.I
)
# sentencex never cuts inside quotes or brackets, though speech and asides hold whole sentences.
_ENCLOSED = regex.compile(
    r'["“„«»「『](?P<inner>[^"“”„«»「」『』]+[\p{STerm},，])\s?["”“»«」』]'
    r"|(?<=^|\p{STerm} ?)[(（](?P<inner>[^()（）]+\p{STerm})[)）] ?(?P<next>\p{L})?"
)
_WINDOW = 4000  # Characters. sentencex takes quadratic time on text that is not ASCII.


class Piece(NamedTuple):
    text: str
    copied: bool  # It goes to the output as it is.
    gap: str  # What stood before it: nothing, a space, or line breaks.


@dataclass(frozen=True)
class Preparation:
    source_language: str
    target_language: str
    split_sentences: bool
    copy_symbols: bool
    fits: Callable[[str], bool] | None  # None reads a text as one piece, as a summariser does.

    def pieces(self, document: str) -> list[Piece]:
        """A blank line has none. Only white space is lost."""
        pieces: list[Piece] = []
        breaks = ""
        for line in re.split(r"(\r?\n)", document) if self.fits else [document]:
            if line in ("\n", "\r\n"):
                breaks += line
                continue
            for part in self._parts(cleaning.clean(line)):
                gap, breaks = breaks or part.gap, ""
                pieces.append(part._replace(gap=gap))
        return pieces

    def joined(self, document: str, pieces: Sequence[Piece], outputs: Sequence[str]) -> str:
        """The outputs in the places of their pieces, with the document's line breaks."""
        if len(pieces) == 1 and "\n" not in document:
            return outputs[0]
        spaced = languages.identify(self.target_language, outputs).spaces_sentences
        parts = []
        for i, (piece, output) in enumerate(zip(pieces, outputs, strict=True)):
            if "\n" in piece.gap or i == 0:
                gap = piece.gap
            elif spaced:
                gap = " "
            else:  # A number or an address must not run into its neighbour.
                gap = piece.gap if piece.copied or pieces[i - 1].copied else ""
            parts += [gap, output]
        lost = document.count("\n") - sum(piece.gap.count("\n") for piece in pieces)
        trailing = re.findall(r"\r?\n", document)[-lost:] if lost and self.fits else []
        return "".join(parts + trailing)

    def _parts(self, line: str) -> Iterator[Piece]:
        if not cleaning.is_visible(line):
            return
        if self._is_copied(line) or not self.fits:
            yield Piece(line, self._is_copied(line), "")
            return
        whole = not self.split_sentences and self.fits(line)
        position = 0
        for sentence in [line] if whole else sentences(line, self.source_language):
            for part in [sentence] if self._is_copied(sentence) else _halved(sentence, self.fits):
                start = line.index(part, position)
                if cleaning.is_visible(part):
                    yield Piece(part, self._is_copied(part), " " * (start > position))
                position = start + len(part)

    def _is_copied(self, sentence: str) -> bool:
        return self.copy_symbols and has_no_words(sentence)


def has_no_words(line: str) -> bool:
    """Numbers, punctuation, emoji and addresses, for which a model would invent a sentence."""
    return all(not any(map(str.isalpha, word)) or _ADDRESS.fullmatch(word) for word in line.split())


def sentences(line: str, language: str) -> list[str]:
    code = languages.named(language).code or "en"
    cuts = [0]
    start = 0
    while start < len(line):
        window = re.sub(r"[^\S ]", " ", line[start : start + _WINDOW])  # sentencex fails on others.
        found = sorted(start + cut for cut in _cuts(window, code))
        cuts += [cut for cut in found if not _is_within_a_word(line, cut)]
        # The window's last sentence may go on, so the next window begins with it.
        start = found[-1] if found and start + _WINDOW < len(line) else start + _WINDOW
    return [line[a:b].strip() for a, b in itertools.pairwise([*cuts, len(line)])]


def _cuts(passage: str, code: str) -> set[int]:
    """Where each sentence but the first begins."""
    enclosed = list(_ENCLOSED.finditer(passage))
    return {match.start("next") for match in enclosed if match["next"]} | {
        start + sentence["start_index"]
        for start, end in [(0, len(passage)), *(match.span("inner") for match in enclosed)]
        for sentence in sentencex.get_sentence_boundaries(code, passage[start:end])[1:]
    }


def _is_within_a_word(line: str, cut: int) -> bool:
    """As in ASP.NET or a URL. Only scripts without spaces end a sentence without one."""
    return bool(re.fullmatch("[!-~]{2}", line[cut - 1 : cut + 1]))


def _halved(sentence: str, fits: Callable[[str], bool]) -> list[str]:
    """Cut at spaces, else anywhere, until every part fits."""
    if len(sentence) <= 1 or fits(sentence):
        return [sentence]
    middle = len(sentence) // 2
    spaces = [i for i in (sentence.rfind(" ", 0, middle), sentence.find(" ", middle)) if i > 0]
    cut = min(spaces, key=lambda i: abs(i - middle), default=middle)
    return _halved(sentence[:cut].strip(), fits) + _halved(sentence[cut:].strip(), fits)
