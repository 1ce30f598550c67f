"""Chooses among what search finds: by both directions' scores, and by minimum Bayes risk.

Rescoring with one set of weights is agreement rescoring; with two one-way models it is Rerank-NMT.
"""

import functools
import itertools
from collections.abc import Sequence

import fastchrf
import numpy as np

from sbnmt_jax.inference.affixes import can_force
from sbnmt_jax.inference.candidates import Words, candidates
from sbnmt_jax.inference.devices import Member
from sbnmt_jax.inference.scorer import Scorer
from sbnmt_jax.inference.search_inputs import Affixes, limit_of, strategies_of
from sbnmt_jax.inference.searcher import Found, Searcher, Tokenised
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.storage.blueprint import Blueprint
from sbnmt_jax.symbols import L2R, PAD, R2L, Directions, shares

_BLOCK = 1024  # Sentences whose candidates are held at once.


class Chooser:
    """Called as a `Searcher` is. A rescored score is the sum of both directions, normalised."""

    def __init__(self, blueprint: Blueprint, params: Params, *others: Member) -> None:
        self._blueprint, self._params, self._others = blueprint, params, others
        self._config, self._target = blueprint.search, blueprint.vocabulary.target
        self._rank = strategies_of(blueprint.config, 1)[1]
        self._searchers: dict[Directions, Searcher] = {}
        for directions in self._searches(Affixes()):
            self._searcher(directions)  # It refuses now what could not work.

    def __call__(
        self, sentences: Tokenised, nbest: int = 1, affixes: Sequence[Affixes] = ()
    ) -> list[list[Found]]:
        pairs = zip(sentences, affixes or [Affixes()] * len(sentences), strict=True)
        asked = [(tuple(source), Affixes(*map(tuple, own))) for source, own in pairs]
        distinct = list(dict.fromkeys(asked))  # A sentence that comes again is searched once.
        lists = self._chosen([source for source, _ in distinct], nbest, [a for _, a in distinct])
        found = dict(zip(distinct, lists, strict=True))
        return [found[query] for query in asked]

    def compile(self, most: int) -> None:
        """Every search and score that a sentence can need, with affixes or without."""
        blueprint = self._blueprint
        forced = Affixes(*([PAD] * can_force(blueprint, way) for way in (L2R, R2L)))
        for affixes in (Affixes(), forced):
            for directions in self._searches(affixes):
                self._searcher(directions).compile(most, any(affixes))
        if self._is_rescored(forced):
            longest = blueprint.config.data.max_length
            self.scorer.compile(max(longest, limit_of(blueprint, longest)))

    @functools.cached_property
    def scorer(self) -> Scorer:
        return Scorer(self._blueprint, self._params, *self._others)

    def _chosen(
        self, sentences: Tokenised, nbest: int, affixes: Sequence[Affixes]
    ) -> list[list[Found]]:
        rescored = [i for i, own in enumerate(affixes) if self._is_rescored(own)]
        count = max(nbest, self._config.beam_size) if rescored or self._config.mbr else nbest
        lists = self._found(sentences, count, affixes)
        for block in itertools.batched(rescored, _BLOCK):
            proposed = [
                candidates(self._blueprint, sentences[i], lists[i], affixes[i]) for i in block
            ]
            ranked = self._ranked([sentences[i] for i in block], proposed)
            for i, hypotheses in zip(block, ranked, strict=True):
                lists[i] = hypotheses[:count]
        if self._config.mbr:
            lists = list(map(self._by_risk, lists))
        return [hypotheses[:nbest] for hypotheses in lists]

    def _searches(self, affixes: Affixes) -> list[Directions]:
        """An affix has a search to itself, or the free direction's hypotheses would outscore it."""
        system, directions = self._blueprint.system, self._blueprint.search_directions
        if any(affixes) and not system.halves:
            return [(way,) for way, affix in zip((L2R, R2L), affixes, strict=True) if affix]
        return [(way,) for way in directions] if system.separate else [directions]

    def _is_rescored(self, affixes: Affixes) -> bool:
        needs_mending = any(affixes) if self._blueprint.system.halves else all(affixes)
        return self._blueprint.rescores or needs_mending

    def _searcher(self, directions: Directions) -> Searcher:
        if directions not in self._searchers:
            members = self._blueprint.members(self._params)
            blueprint, params = next(m for m in members if directions[0] in m[0].directions)
            if directions != blueprint.search_directions:
                blueprint = blueprint.changed(search={"direction": directions[0].value})
            self._searchers[directions] = Searcher(blueprint, params, *self._others)
        return self._searchers[directions]

    def _found(
        self, sentences: Tokenised, count: int, affixes: Sequence[Affixes]
    ) -> list[list[Found]]:
        lists: list[list[Found]] = [[] for _ in sentences]
        searches = list(map(self._searches, affixes))
        for directions in sorted(set(itertools.chain(*searches))):
            chosen = [i for i, own in enumerate(searches) if directions in own]
            found = self._searcher(directions)(
                [sentences[i] for i in chosen], count, [affixes[i] for i in chosen]
            )
            for i, hypotheses in zip(chosen, found, strict=True):
                lists[i] += hypotheses
        return lists

    def _ranked(self, sentences: Tokenised, lists: list[dict[Words, str]]) -> list[list[Found]]:
        sources = [source for source, own in zip(sentences, lists, strict=True) for _ in own]
        scored = iter(self.scorer(sources, list(itertools.chain(*lists))))

        @functools.cache
        def penalty(words: int) -> float:
            steps = 2 * (shares(words)[1] + 1) if self._blueprint.system.halves else words + 1
            return float(self._rank.penalty(float(steps), self._rank.alpha))

        def rescored(words: Words, direction: str) -> Found:
            total = sum(map(sum, next(scored).values()))
            return Found(list(words), total / penalty(len(words)), direction)

        found = (itertools.starmap(rescored, own.items()) for own in lists)
        return [sorted(own, key=lambda each: -each.score) for own in found]

    def _by_risk(self, found: list[Found]) -> list[Found]:
        """In the order of their expected chrF against each other."""
        if len(found) < 2:
            return found
        texts = [self._target.decode(each.tokens) for each in found]
        scores = np.array([each.score for each in found])
        # A likely sample is weighted already, by being drawn more often.
        are_samples = self._config.temperature and not self._blueprint.rescores
        weights = np.ones_like(scores) if are_samples else np.exp(scores - scores.max())
        expected = np.array(fastchrf.pairwise_chrf([texts], [texts])[0]) @ weights
        return [found[i] for i in np.argsort(-expected, kind="stable")]
