"""From a user's text to the pieces that a model translates, and from their translations back."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sbnmt_jax.data import cleaning, languages
from sbnmt_jax.data.sentences import has_no_words, sentences


class Piece(NamedTuple):
    text: str
    copied: bool  # It goes to the output as it is.
    gap: str  # What stood before it: nothing, a space, or line breaks.
    prefix: str = ""  # How its translation must start. In a copy, the whole of it.
    suffix: str = ""

    @property
    def is_own_copy(self) -> bool:
        return self.copied and not (self.prefix or self.suffix)


@dataclass(frozen=True)
class Preparation:
    source_language: str
    target_language: str
    split_sentences: bool
    copy_symbols: bool
    fits: Callable[[str], bool] | None  # None reads a text as one piece, as a summariser does.

    def pieces(self, document: str, prefix: str = "", suffix: str = "") -> list[Piece]:
        """A blank line has none. Only white space is lost."""
        pieces: list[Piece] = []
        breaks = ""
        for line in re.split(r"(\r?\n)", document) if self.fits else [document]:
            if line in ("\n", "\r\n"):
                breaks += line
                continue
            for piece in self._parts(cleaning.clean(line)):
                gap, breaks = breaks or piece.gap, ""
                pieces.append(piece._replace(gap=gap))
        if not (pieces and (prefix or suffix)):
            return pieces
        # Each sentence of an affix stands for one piece, and the model finishes the innermost.
        starts = self._sentences(prefix, len(pieces), from_end=False)
        ends = self._sentences(suffix, len(pieces) - len(starts[1:]), from_end=True)
        for i, part in enumerate(starts):
            pieces[i] = pieces[i]._replace(prefix=part, copied=i + 1 < len(starts))
        for i, part in enumerate(ends, len(pieces) - len(ends)):
            pieces[i] = pieces[i]._replace(suffix=part, copied=i > len(pieces) - len(ends))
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
                gap = piece.gap if piece.is_own_copy or pieces[i - 1].is_own_copy else ""
            parts += [gap, output]
        lost = document.count("\n") - sum(piece.gap.count("\n") for piece in pieces)
        trailing = re.findall(r"\r?\n", document)[-lost:] if lost and self.fits else []
        return "".join(parts + trailing)

    def _sentences(self, affix: str, most: int, from_end: bool) -> list[str]:
        """At most so many parts, which `joined` puts together again as they were."""
        if not affix or most == 1:
            return [affix] if affix else []
        parts = sentences(affix, self.target_language)
        gap = " " if languages.identify(self.target_language, [affix]).spaces_sentences else ""
        if gap.join(parts) != affix:
            return [affix]
        if from_end:
            return [gap.join(parts[: 1 - most] or parts[:1]), *parts[1:][1 - most :]]
        return [*parts[:-1][: most - 1], gap.join(parts[most - 1 :] or parts[-1:])]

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


def _halved(sentence: str, fits: Callable[[str], bool]) -> list[str]:
    """Cut at spaces, else anywhere, until every part fits."""
    if len(sentence) <= 1 or fits(sentence):
        return [sentence]
    middle = len(sentence) // 2
    spaces = [i for i in (sentence.rfind(" ", 0, middle), sentence.find(" ", middle)) if i > 0]
    cut = min(spaces, key=lambda i: abs(i - middle), default=middle)
    return _halved(sentence[:cut].strip(), fits) + _halved(sentence[cut:].strip(), fits)
