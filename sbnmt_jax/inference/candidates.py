"""What there is to choose from: the hypotheses, and translations put together from their parts."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from sbnmt_jax.data.repetition import repeats_in
from sbnmt_jax.inference.search_inputs import Affixes, Ids, limit_of
from sbnmt_jax.inference.searcher import Found
from sbnmt_jax.storage.blueprint import Blueprint
from sbnmt_jax.symbols import BOTH_WAYS, L2R, R2L, shares

Words = tuple[int, ...]

_LIKE_PLACE = 0.2  # How far apart a shared subword may stand in two sentences, as a share of them.
_REACH = 16  # The farthest from where its length would put it that an affix may meet the rest.


def candidates(
    blueprint: Blueprint, source: Ids, found: Sequence[Found], affixes: Affixes
) -> dict[Words, str]:
    """Each with its direction. All have the affixes, and keep to the search's bounds."""
    config, target = blueprint.search, blueprint.vocabulary.target
    lengths = range(config.min_length, limit_of(blueprint, len(source)) + 1)
    proposed: dict[Words, str] = {}
    for tokens, _, direction in found:
        if has(tokens, affixes):
            proposed.setdefault(tuple(tokens), direction)

    @functools.cache
    def repeats() -> int:
        return max(repeats_in(target.decode(each.tokens)) for each in found)

    def is_new(words: Words) -> bool:
        if words in proposed or len(words) not in lengths or not has(words, affixes):
            return False
        loops = config.loop_guard and repeats_in(target.decode(words)) > repeats()
        return not (loops or target.blank[list(words)].all())

    if config.join or all(affixes):
        starts, ends = ([f.tokens for f in found if f.direction == way] for way in (L2R, R2L))
        joined = filter(is_new, joins(starts, ends))
        for words in itertools.islice(joined, config.beam_size):
            proposed[words] = BOTH_WAYS
    # Mending gives many candidates, so it stops at each direction's first hypothesis that has any.
    for _, own in itertools.groupby(found if any(affixes) else (), lambda each: each.direction):
        versions = (list(filter(is_new, mended(each, affixes))) for each in own)
        proposed |= dict.fromkeys(next(filter(None, versions), []), BOTH_WAYS)
    if found and not proposed:
        proposed[*affixes.prefix, *affixes.suffix] = BOTH_WAYS
    return proposed


def joins(starts: Sequence[Ids], ends: Sequence[Ids]) -> Iterator[Words]:
    """The start of an L2R hypothesis with the end of an R2L one, cut at a subword of both.

    Each direction is at its best where it begins. Both lists are best first, and so is the result.
    """
    ranks = sorted(itertools.product(range(len(starts)), range(len(ends))), key=sum)
    for left, right in ((starts[a], ends[b]) for a, b in ranks):
        for (i, word), (j, other) in itertools.product(enumerate(left), enumerate(right)):
            if word == other and abs(i / len(left) - j / len(right)) < _LIKE_PLACE:
                yield (*left[:i], *right[j:])


def mended(found: Found, affixes: Affixes) -> Iterator[Words]:
    """A hypothesis, with an affix that it lacks in place of its first or last words."""
    (words, _, direction), (prefix, suffix) = found, affixes
    if not has(words, Affixes(prefix=prefix)):
        yield from _starting_with(prefix, words)
    # While R2L writes a long suffix, the left half has to go on, and runs into it.
    ran_on = direction == BOTH_WAYS and 0 < shares(len(words))[1] <= len(suffix)
    if ran_on or not has(words, Affixes(suffix=suffix)):
        yield from (each[::-1] for each in _starting_with(suffix[::-1], words[::-1]))


def has(words: Ids, affixes: Affixes) -> bool:
    prefix, suffix = affixes
    return [*words[: len(prefix)], *words[::-1][: len(suffix)]] == [*prefix, *suffix[::-1]]


def _starting_with(prefix: Ids, words: Ids) -> Iterator[Words]:
    reach = min(len(prefix) + 2, _REACH)
    for cut in range(max(0, len(prefix) - reach), min(len(words), len(prefix) + reach) + 1):
        yield (*prefix, *words[cut:])
