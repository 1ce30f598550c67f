"""Translations that no direction wrote whole, put together from those that they did."""

import itertools
from collections.abc import Iterator, Sequence

from sbnmt_jax.inference.search_inputs import Affixes, Ids

Words = tuple[int, ...]

_LIKE_PLACE = 0.2  # How far apart a shared subword may stand in two sentences, as a share of them.
_REACH = 16  # How far from where its length would put it an affix may meet the rest.


def joins(starts: Sequence[Ids], ends: Sequence[Ids]) -> Iterator[Words]:
    """The start of an L2R hypothesis with the end of an R2L one, cut at a subword of both.

    Each direction is at its best where it begins. Both lists are best first, and so is the result.
    """
    ranks = sorted(itertools.product(range(len(starts)), range(len(ends))), key=sum)
    for left, right in ((starts[a], ends[b]) for a, b in ranks):
        for i, word in enumerate(left):
            for j in (j for j, other in enumerate(right) if other == word):
                if abs(i / len(left) - j / len(right)) < _LIKE_PLACE:
                    yield (*left[:i], *right[j:])


def honours(words: Ids, affixes: Affixes) -> bool:
    prefix, suffix = map(list, affixes)
    return list(words[: len(prefix)]) == prefix and list(words[::-1][: len(suffix)]) == suffix[::-1]


def with_prefix(words: Ids, prefix: Ids) -> Iterator[Words]:
    """With the prefix in place of its first few subwords, however many those are."""
    for cut in range(max(0, len(prefix) - _REACH), min(len(words), len(prefix) + _REACH) + 1):
        yield (*prefix, *words[cut:])


def with_suffix(words: Ids, suffix: Ids) -> Iterator[Words]:
    return (each[::-1] for each in with_prefix(words[::-1], suffix[::-1]))
