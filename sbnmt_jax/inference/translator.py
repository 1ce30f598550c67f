"""Text in, text out."""

import dataclasses
import functools
import logging
import statistics
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sbnmt_jax.config.schema import MAX_BEAM
from sbnmt_jax.data import cleaning, text
from sbnmt_jax.inference import affixes, devices
from sbnmt_jax.inference.chooser import Chooser
from sbnmt_jax.inference.devices import Member
from sbnmt_jax.inference.lines import checked_affixes, checked_lines
from sbnmt_jax.inference.overrides import with_search
from sbnmt_jax.inference.preparation import Piece, Preparation
from sbnmt_jax.inference.scorer import Scorer
from sbnmt_jax.inference.search_inputs import Affixes, limit_of
from sbnmt_jax.inference.searcher import Found
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.storage.blueprint import Blueprint
from sbnmt_jax.symbols import BOTH_WAYS

log = logging.getLogger(__name__)

MAX_SCORED = 1024  # Subwords on either side of a pair, unless the model's own limit is higher.
COPY = "copy"
MAX_DRAWN = 100  # A picture grows with the square of this.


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


class PairScore(NamedTuple):
    """Natural logarithms, by direction. A pair with a blank side has none."""

    tokens: list[str]  # In reading order; the end of the sentence comes last in both directions.
    log_probs: dict[str, list[float]]

    @property
    def totals(self) -> dict[str, float]:
        return {direction: sum(values) for direction, values in self.log_probs.items()}


class Translator:
    def __init__(
        self, blueprint: Blueprint, params: Params, *others: Member, quiet: bool = False
    ) -> None:
        """`others` make it an ensemble. `quiet` says nothing of shortened and truncated lines."""
        self.config, self._vocabulary = blueprint.config, blueprint.vocabulary
        self._blueprint, self._params = blueprint, devices.place(blueprint, params)
        self._others = [(other, devices.place(other, own)) for other, own in others]
        self._given = [(blueprint, params), *others]
        self._chooser = Chooser(blueprint, self._params, *self._others)
        data, search, self._quiet = self.config.data, blueprint.search, quiet
        self._preparation = Preparation(
            data.source,
            data.target,
            split_sentences=bool(search.split_sentences),
            copy_symbols=bool(search.copy_symbols),
            fits=None if data.task == "summarisation" else self._fits,
        )

    def translate(self, lines: Iterable[str], **options: Any) -> list[str]:
        """The best translation of each line. The options are those of `search`.

        >>> model.translate(["The dog has seen the ball."], suffixes=["gefunden."], beam_size=8)
        """
        return [translation.text for translation in self.search(lines, **options)]

    def search(
        self,
        lines: Iterable[str],
        nbest: int = 1,
        *,
        prefixes: Iterable[str] | None = None,
        suffixes: Iterable[str] | None = None,
        **settings: Any,
    ) -> list[Translation]:
        """Up to `nbest` hypotheses for each line, with their scores and directions.

        Each starts with its line's prefix and ends with its suffix. Any other keyword replaces the
        `search` setting of that name, for this call.
        """
        if settings:
            changed = with_search(self._blueprint, settings)
            other = Translator(changed, self._params, *self._others, quiet=self._quiet)
            return other.search(lines, nbest, prefixes=prefixes, suffixes=suffixes)
        self._check_nbest(nbest)
        documents = checked_lines(lines)
        starts = checked_affixes(prefixes, "prefixes", len(documents))
        ends = checked_affixes(suffixes, "suffixes", len(documents))
        affixes.check_directions(self._blueprint, any(starts), any(ends))
        pieces = list(map(self._preparation.pieces, documents, starts, ends))
        searched = self._searched([p for line in pieces for p in line if not p.copied], nbest)

        translations = []
        for document, line in zip(documents, pieces, strict=True):
            parts = [_copy(piece) if piece.copied else next(searched) for piece in line]
            translations.append(self._joined(document, line, parts))
        if not self._quiet:
            self._report(translations)
        return translations

    def score(
        self, sources: Iterable[str], targets: Iterable[str], first_line: int = 1
    ) -> list[PairScore]:
        """The log-probability of each target in each direction, with no leak between them."""
        pairs = self._encoded_pairs(sources, targets, first_line)
        whole, tokenizer = [pair for pair in pairs if all(pair)], self._vocabulary.target
        scored = iter(self._scorer([s for s, _ in whole], [t for _, t in whole]))
        return [
            PairScore(tokenizer.pieces([*target, tokenizer.special.eos]), next(scored))
            if source and target
            else PairScore([], {})
            for source, target in pairs
        ]

    def picture(self, line: str) -> str:
        """An SVG image of the first sentence's search, with one hypothesis of each direction."""
        from sbnmt_jax.inference.picture import picture
        from sbnmt_jax.inference.tracer import trace

        if self._others:
            raise UserError("A picture is of one model. Draw an ensemble's members one by one.")
        sentence, limit = self.first_sentence(line), min(self.config.data.max_length, MAX_DRAWN)
        (source,) = self._vocabulary.encode_sources([sentence])
        if not 0 < len(source) <= limit:
            raise UserError(f"A picture needs words, of 1 to {limit} subwords, not {len(source)}.")
        found = self._translation(sentence, source, self._chooser([source])[0])
        directions = self._blueprint.search_directions
        members = [
            m for m in self._blueprint.members(self._params) if {*m[0].directions} & {*directions}
        ]
        paths = [path for member in members for path in trace(*member, source)]
        paths.sort(key=lambda path: self._text(path.in_reading_order) != found.text)
        drawn = [next(path for path in paths if path.direction == way) for way in directions]
        way = found.hypotheses[0].direction
        winner = "from both ends" if way == BOTH_WAYS else f"{way.upper()} wins"
        title = [found.source, f"{found.text} ({winner})"]
        return picture(self._vocabulary, source, drawn, title)

    def first_sentence(self, line: str) -> str:
        """The first that the model would read, however long; "" if there is none."""
        uncut = dataclasses.replace(self._preparation, fits=self._preparation.fits and bool)
        return next((p.text for p in uncut.pieces(*checked_lines([line])) if not p.copied), "")

    @functools.cached_property
    def _scorer(self) -> Scorer:
        if self._blueprint.unquantised() is self._blueprint:
            return self._chooser.scorer
        first, *others = [(blueprint.unquantised(), own) for blueprint, own in self._given]
        return Scorer(*first, *others)

    def _check_nbest(self, nbest: int) -> None:
        search = self.config.search
        most, said = (MAX_BEAM, "") if search.temperature else (search.beam_size, "the beam size, ")
        if not 1 <= nbest <= most:
            raise UserError(f"nbest must be between 1 and {said}{most}, not {nbest}.")

    def _searched(self, pieces: list[Piece], nbest: int) -> Iterator[Translation]:
        written, limit = [piece.text for piece in pieces], self.config.data.max_length
        encoded = self._vocabulary.encode_sources(written)
        forced = [
            affixes.encode(self._blueprint, piece.prefix, piece.suffix, len(ids))
            if piece.prefix or piece.suffix
            else Affixes()
            for piece, ids in zip(pieces, encoded, strict=True)
        ]
        found = self._chooser([ids[:limit] for ids in encoded], nbest, forced)
        return map(self._translation, written, encoded, found)

    def _encoded_pairs(
        self, sources: Iterable[str], targets: Iterable[str], first_line: int = 1
    ) -> list[tuple[list[int], list[int]]]:
        source_ids = self._vocabulary.encode_sources(map(cleaning.clean, checked_lines(sources)))
        target_ids = self._vocabulary.target.encode(
            list(map(cleaning.clean, checked_lines(targets)))
        )
        text.check_aligned(["The source", "the target"], [len(source_ids), len(target_ids)])
        limit = max(MAX_SCORED, self.config.data.max_length)
        pairs = list(zip(source_ids, target_ids, strict=True))
        for number, pair in enumerate(pairs, first_line):
            if max(map(len, pair)) > limit:
                raise UserError(f"Line {number}: over the limit of {limit} subwords. Split it.")
        return pairs

    def _fits(self, sentence: str) -> bool:
        return len(self._vocabulary.encode_sources([sentence])[0]) <= self.config.data.max_length

    def _translation(self, sentence: str, ids: list[int], found: list[Found]) -> Translation:
        if not found:
            raise UserError(f"No translation of {sentence!r:.40} has a finite score.")
        read = min(len(ids), self.config.data.max_length)
        truncated = len(found[0].tokens) >= limit_of(self._blueprint, read)
        hypotheses = list(map(self._hypothesis, found))
        return Translation(sentence, hypotheses, [], read < len(ids), truncated)

    def _hypothesis(self, found: Found) -> Hypothesis:
        return Hypothesis(self._text(found.tokens), found.score, str(found.direction))

    def _text(self, tokens: list[int]) -> str:
        return cleaning.unsegment(self._vocabulary.target.decode(tokens), self.config.data.joiner)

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

    def _report(self, translations: list[Translation]) -> None:
        if shortened := sum(translation.shortened for translation in translations):
            limit = self.config.data.max_length
            log.warning("Lines shortened to their first %d subwords: %d.", limit, shortened)
        if truncated := sum(translation.truncated for translation in translations):
            log.warning(
                "Outputs that reached the length limit: %d. --max_length raises it.", truncated
            )


def _copy(piece: Piece) -> Translation:
    output = piece.prefix or piece.suffix or piece.text
    return Translation(piece.text, [Hypothesis(output, 0.0, COPY)], [])
