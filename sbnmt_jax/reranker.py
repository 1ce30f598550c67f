"""Rerank-NMT: an L2R and an R2L model each propose a list, and both judge the union."""

from sbnmt_jax.model_folder import Blueprint
from sbnmt_jax.models.interface import Params
from sbnmt_jax.scorer import Scorer
from sbnmt_jax.searcher import Found, Searcher, Tokenised, search_of


class Reranker:
    """Called as a `Searcher` is. A score is the sum of both log-probabilities, normalised."""

    def __init__(self, blueprint: Blueprint, params: Params) -> None:
        self._searchers = [Searcher(*member) for member in blueprint.members(params)]
        self._scorer = Scorer(blueprint, params)
        self._search = search_of(blueprint.config.search)

    def __call__(self, sentences: Tokenised, nbest: int = 1) -> list[list[Found]]:
        search = self._search
        proposals: dict[tuple[int, tuple[int, ...]], Found] = {}
        for searcher in self._searchers:
            for i, hypotheses in enumerate(searcher(sentences, search.beam_size)):
                for found in hypotheses:
                    proposals.setdefault((i, tuple(found.tokens)), found)
        scored = self._scorer([sentences[i] for i, _ in proposals], [ids for _, ids in proposals])

        lists: list[list[Found]] = [[] for _ in sentences]
        for ((i, ids), found), log_probs in zip(proposals.items(), scored, strict=True):
            penalty = search.length_penalty(len(ids) + 1, search.alpha)
            lists[i].append(
                found._replace(score=float(sum(map(sum, log_probs.values())) / penalty))
            )
        return [sorted(union, key=lambda found: -found.score)[:nbest] for union in lists]
