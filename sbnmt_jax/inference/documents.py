"""From users' texts to the sentences that are searched, and from what is found to translations."""

import dataclasses
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sbnmt_jax.data import cleaning
from sbnmt_jax.inference import affixes
from sbnmt_jax.inference.lines import checked_affixes, checked_lines
from sbnmt_jax.inference.preparation import Piece, Preparation
from sbnmt_jax.inference.search_inputs import Affixes, Ids, limit_of
from sbnmt_jax.inference.searcher import Found
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.storage.blueprint import Blueprint

COPY = "copy"


class Hypothesis(NamedTuple):
    text: str
    score: float  # The length-normalised log-probability; if rescored, of both directions.
    direction: str  # "l2r", "r2l" or "both"; "copy" if no model wrote it; "mixed" if pieces differ.


class Translation(NamedTuple):
    source: str
    hypotheses: list[Hypothesis]  # Best first. A blank line has none.
    pieces: list["Translation"]  # Empty unless the line was split.
    shortened: bool = False  # A summariser read only the beginning.
    truncated: bool = False  # The output, or that of a piece, reached the length limit.

    @property
    def text(self) -> str:
        return self.hypotheses[0].text if self.hypotheses else ""


class Sentence(NamedTuple):
    """A piece that the model is to translate."""

    text: str
    ids: Ids  # As far as the model reads.
    affixes: Affixes
    shortened: bool


class Prepared(NamedTuple):
    documents: list[str]
    pieces: list[list[Piece]]  # Of each document.
    sentences: list[Sentence]  # Of all documents: the pieces that are not copied.


class Documents:
    """All that comes before and after the search. None of it uses a device."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint, self._vocabulary = blueprint, blueprint.vocabulary
        self._data, search = blueprint.config.data, blueprint.search
        self._preparation = Preparation(
            self._data.source,
            self._data.target,
            split_sentences=bool(search.split_sentences),
            copy_symbols=bool(search.copy_symbols),
            fits=None if self._data.task == "summarisation" else self._fits,
        )

    def prepare(
        self,
        lines: Iterable[str],
        prefixes: Iterable[str] | None = None,
        suffixes: Iterable[str] | None = None,
    ) -> Prepared:
        """Whatever is wrong with a text is refused here, before it shares a batch with others."""
        documents = checked_lines(lines)
        starts = checked_affixes(prefixes, "prefixes", len(documents))
        ends = checked_affixes(suffixes, "suffixes", len(documents))
        affixes.check_directions(self._blueprint, any(starts), any(ends))
        pieces = list(map(self._preparation.pieces, documents, starts, ends))
        searched = [piece for own in pieces for piece in own if not piece.copied]
        encoded = self._vocabulary.encode_sources(piece.text for piece in searched)
        return Prepared(documents, pieces, list(map(self._sentence, searched, encoded)))

    def finish(self, prepared: Prepared, found: Sequence[list[Found]]) -> list[Translation]:
        """`found` has the hypotheses of each of its sentences."""
        searched = map(self.translation, prepared.sentences, found)
        return [
            self._joined(document, own, [_copy(p) if p.copied else next(searched) for p in own])
            for document, own in zip(prepared.documents, prepared.pieces, strict=True)
        ]

    def first_sentence(self, line: str) -> str:
        """The first that the model would read, however long; "" if there is none."""
        uncut = dataclasses.replace(self._preparation, fits=self._preparation.fits and bool)
        return next((p.text for p in uncut.pieces(*checked_lines([line])) if not p.copied), "")

    def translation(self, sentence: Sentence, found: list[Found]) -> Translation:
        if not found:
            raise UserError(f"No translation of {sentence.text!r:.40} has a finite score.")
        truncated = len(found[0].tokens) >= limit_of(self._blueprint, len(sentence.ids))
        hypotheses = [Hypothesis(self.text(f.tokens), f.score, str(f.direction)) for f in found]
        return Translation(sentence.text, hypotheses, [], sentence.shortened, truncated)

    def text(self, tokens: Ids) -> str:
        return cleaning.unsegment(self._vocabulary.target.decode(tokens), self._data.joiner)

    def _fits(self, sentence: str) -> bool:
        return len(self._vocabulary.encode_sources([sentence])[0]) <= self._data.max_length

    def _sentence(self, piece: Piece, ids: Ids) -> Sentence:
        forced, limit = Affixes(), self._data.max_length
        if piece.prefix or piece.suffix:
            forced = affixes.encode(self._blueprint, piece.prefix, piece.suffix, len(ids))
        return Sentence(piece.text, ids[:limit], forced, len(ids) > limit)

    def _joined(self, document: str, pieces: list[Piece], parts: list[Translation]) -> Translation:
        """The n-th hypothesis of a split line joins the n-th, or else the last, of each piece."""
        source = "\n".join(map(cleaning.clean, document.split("\n")))
        hypotheses = []
        for n in range(max((len(part.hypotheses) for part in parts), default=0)):
            chosen = [part.hypotheses[: n + 1][-1] for part in parts]
            output = self._preparation.joined(document, pieces, [h.text for h in chosen])
            written = [h for h in chosen if h.direction != COPY] or chosen
            score, ways = statistics.fmean(h.score for h in written), {h.direction for h in written}
            hypotheses.append(Hypothesis(output, score, "mixed" if len(ways) > 1 else ways.pop()))
        shortened, truncated = any(p.shortened for p in parts), any(p.truncated for p in parts)
        return Translation(source, hypotheses, parts * (len(parts) > 1), shortened, truncated)


def _copy(piece: Piece) -> Translation:
    output = piece.prefix or piece.suffix or piece.text
    return Translation(piece.text, [Hypothesis(output, 0.0, COPY)], [])
