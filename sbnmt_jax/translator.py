"""Text in, text out."""

import logging
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from sbnmt_jax.data import text
from sbnmt_jax.data.splitting import split_to_fit
from sbnmt_jax.errors import UserError
from sbnmt_jax.model_folder import Blueprint
from sbnmt_jax.models.interface import Params
from sbnmt_jax.searcher import Found, Searcher

log = logging.getLogger(__name__)


class Hypothesis(NamedTuple):
    text: str
    score: float  # The length-normalised log-probability.
    direction: str  # "l2r" or "r2l"; "mixed" if the pieces of a long line differ.


class Translation(NamedTuple):
    source: str
    hypotheses: list[Hypothesis]  # Best first. A blank line has none.
    pieces: list["Translation"]  # Empty unless the line was split.
    shortened: bool = False  # A summariser read only the beginning.

    @property
    def text(self) -> str:
        return self.hypotheses[0].text if self.hypotheses else ""


class Translator:
    def __init__(self, blueprint: Blueprint, params: Params) -> None:
        self.config = blueprint.config
        self._vocabulary = blueprint.vocabulary
        self._searcher = Searcher(blueprint, params)

    def translate(self, lines: Iterable[str]) -> list[str]:
        """The best translation of each line."""
        return [translation.text for translation in self.search(lines)]

    def search(self, lines: Iterable[str], nbest: int = 1) -> list[Translation]:
        """Up to `nbest` hypotheses for each line, with their scores and directions."""
        beam_size, limit = self.config.search.beam_size, self.config.data.max_length
        if not 1 <= nbest <= beam_size:
            raise UserError(f"nbest must be between 1 and the beam size, {beam_size}, not {nbest}.")
        sources = _cleaned(lines)
        encoded = self._vocabulary.source.encode(sources)
        pieces = [self._pieces(*line) for line in zip(sources, encoded, strict=True)]
        found = iter(self._searcher([ids[:limit] for line in pieces for _, ids in line], nbest))

        translations = []
        for source, line in zip(sources, pieces, strict=True):
            parts = [
                Translation(piece, list(map(self._hypothesis, next(found))), [], len(ids) > limit)
                for piece, ids in line
            ]
            translations.append(parts[0] if len(parts) == 1 else self._joined(source, parts))
        if shortened := sum(translation.shortened for translation in translations):
            log.warning("Lines shortened to their first %d subwords: %d.", limit, shortened)
        return translations

    def _pieces(self, line: str, ids: list[int]) -> list[tuple[str, list[int]]]:
        data, encode = self.config.data, self._vocabulary.source.encode
        if len(ids) <= data.max_length or data.task == "summarisation":
            return [(line, ids)] if line else []
        pieces = split_to_fit(line, lambda piece: len(encode([piece])[0]) <= data.max_length)
        return list(zip(pieces, encode(pieces), strict=True))

    def _hypothesis(self, found: Found) -> Hypothesis:
        line = self._vocabulary.target.decode(found.tokens)
        return Hypothesis(
            text.unsegment(line, self.config.data.joiner), found.score, found.direction.label
        )

    def _joined(self, source: str, pieces: list[Translation]) -> Translation:
        """The n-th hypothesis of a split line joins the n-th of each piece."""
        space = "" if text.language_of(self.config.data.target) in ("zh", "ja") else " "
        hypotheses = []
        for parts in zip(*(piece.hypotheses for piece in pieces), strict=False):
            texts, scores, directions = zip(*parts, strict=True)
            direction = directions[0] if len(set(directions)) == 1 else "mixed"
            hypotheses.append(Hypothesis(space.join(texts), statistics.fmean(scores), direction))
        return Translation(source, hypotheses, pieces)


def _cleaned(lines: Iterable[str]) -> list[str]:
    if isinstance(lines, str | bytes):
        raise UserError('Give a list of lines, as in translate(["A dog runs."]).')
    cleaned = []
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str) or text.INVALID.search(line):
            raise UserError(f"The input, line {number}: {line!r:.40} is not valid text.")
        text.check_line(line, "The input", number)
        cleaned.append(text.clean(line))
    return cleaned
