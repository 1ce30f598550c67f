"""Text in, text out."""

import functools
import logging
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sbnmt_jax.config.schema import MAX_BEAM
from sbnmt_jax.data import cleaning, text
from sbnmt_jax.inference import devices
from sbnmt_jax.inference.chooser import Chooser
from sbnmt_jax.inference.devices import Member
from sbnmt_jax.inference.documents import Documents, Sentence, Translation
from sbnmt_jax.inference.lines import checked_lines
from sbnmt_jax.inference.overrides import with_search
from sbnmt_jax.inference.picture import picture
from sbnmt_jax.inference.scorer import Scorer
from sbnmt_jax.inference.search_inputs import Affixes
from sbnmt_jax.inference.searcher import Found
from sbnmt_jax.inference.tracer import longest_drawn, trace
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.storage.blueprint import Blueprint
from sbnmt_jax.symbols import BOTH_WAYS

log = logging.getLogger(__name__)

MAX_SCORED = 1024  # Subwords on either side of a pair, unless the model's own limit is higher.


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
        # `score` needs the stored weights of a model that was tuned to int8, and of no other.
        is_tuned = blueprint.unquantised() is not blueprint
        self._unquantised = [(blueprint, params), *others] if is_tuned else []
        self._chooser, self._quiet = Chooser(blueprint, self._params, *self._others), quiet
        self.documents = Documents(blueprint)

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
        prepared = self.documents.prepare(lines, prefixes, suffixes)
        translations = self.documents.finish(prepared, self.find(prepared.sentences, nbest))
        if not self._quiet:
            self._report(translations)
        return translations

    def find(self, sentences: Sequence[Sentence], nbest: int) -> list[list[Found]]:
        """The part of `search` that runs on the devices, for sentences of any documents."""
        return self._chooser([s.ids for s in sentences], nbest, [s.affixes for s in sentences])

    def compile(self, most: int) -> None:
        """After this no search or picture compiles, and each takes `most` sentences at a time."""
        self._chooser.compile(most)
        if not self._others:
            self._drawn("", self._vocabulary.encode_sources(["a"])[0])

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
        if self._others:
            raise UserError("A picture is of one model. Draw an ensemble's members one by one.")
        sentence, limit = self.documents.first_sentence(line), longest_drawn(self._blueprint)
        (source,) = self._vocabulary.encode_sources([sentence])
        if not 0 < len(source) <= limit:
            raise UserError(f"A picture needs words, of 1 to {limit} subwords, not {len(source)}.")
        return self._drawn(sentence, source)

    def _drawn(self, written: str, source: list[int]) -> str:
        sentence = Sentence(written, source, Affixes(), shortened=False)
        found = self.documents.translation(sentence, *self.find([sentence], 1))
        best, _, way = found.hypotheses[0]
        directions = self._blueprint.search_directions
        members = [
            m for m in self._blueprint.members(self._params) if {*m[0].directions} & {*directions}
        ]
        paths = [path for member in members for path in trace(*member, source)]
        paths.sort(key=lambda path: self.documents.text(path.in_reading_order) != best)
        drawn = [next(path for path in paths if path.direction == way) for way in directions]
        winner = "from both ends" if way == BOTH_WAYS else f"{way.upper()} wins"
        return picture(self._vocabulary, source, drawn, [written, f"{best} ({winner})"])

    @functools.cached_property
    def _scorer(self) -> Scorer:
        if not self._unquantised:
            return self._chooser.scorer
        first, *others = [(blueprint.unquantised(), own) for blueprint, own in self._unquantised]
        return Scorer(*first, *others)

    def _check_nbest(self, nbest: int) -> None:
        search = self.config.search
        most, said = (MAX_BEAM, "") if search.temperature else (search.beam_size, "the beam size, ")
        if not 1 <= nbest <= most:
            raise UserError(f"nbest must be between 1 and {said}{most}, not {nbest}.")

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

    def _report(self, translations: list[Translation]) -> None:
        if shortened := sum(translation.shortened for translation in translations):
            limit = self.config.data.max_length
            log.warning("Lines shortened to their first %d subwords: %d.", limit, shortened)
        if truncated := sum(translation.truncated for translation in translations):
            log.warning(
                "Outputs that reached the length limit: %d. --max_length raises it.", truncated
            )
