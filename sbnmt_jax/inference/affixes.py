"""A forced start and a forced end: from a user's text to the tokens that a search must write."""

import unicodedata

from sbnmt_jax.data import languages
from sbnmt_jax.inference.search_inputs import Affixes, limit_of
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.storage.blueprint import Blueprint
from sbnmt_jax.symbols import L2R, R2L, Direction

_LETTER = "ж"  # What follows it is cut as in the middle of a word, and shares no subword with it.


def can_force(blueprint: Blueprint, direction: Direction) -> bool:
    """L2R writes a prefix, and R2L a suffix."""
    is_searched = direction in blueprint.directions[: blueprint.system.searched]
    return is_searched and blueprint.config.search.direction in ("auto", direction)


def check_directions(blueprint: Blueprint, prefixes: bool, suffixes: bool) -> None:
    for given, kind, direction in [(prefixes, "prefix", L2R), (suffixes, "suffix", R2L)]:
        if given and not can_force(blueprint, direction):
            raise UserError(
                f"A {kind} is written by the {direction} direction, which this search lacks. "
                "Use a model with both directions, and leave out --direction."
            )


def encode(blueprint: Blueprint, prefix: str, suffix: str, source_length: int) -> Affixes:
    target = blueprint.vocabulary.target
    before = _LETTER if suffix and _needs_no_space(blueprint, suffix) else ""
    start, end, lead = target.encode([prefix, before + suffix, before])
    affixes = Affixes(start, end[len(lead or target.opening()) :])
    for text, ids in zip((prefix, suffix), affixes, strict=True):
        same = str.casefold if blueprint.config.vocab.lowercase else str
        if same(target.decode(ids)) != same(text):
            raise UserError(f"This model cannot write {text!r:.60}: it lacks a character of it.")
    limit = limit_of(blueprint, min(source_length, blueprint.config.data.max_length))
    if (length := sum(map(len, affixes))) >= limit:
        given = " … ".join(filter(None, [prefix[:30], suffix[-30:]]))
        raise UserError(
            f"The forced text {given!r} has {length} subwords, and its sentence's translation "
            f"may have only {limit}. Shorten it, or raise --max_length."
        )
    return affixes


def _needs_no_space(blueprint: Blueprint, suffix: str) -> bool:
    """It begins with closing punctuation, or is in a script without spaces."""
    data = blueprint.config.data
    if blueprint.config.vocab.kind == "word" or data.joiner:  # That text is segmented already.
        return False
    closes = unicodedata.category(suffix[0]) in ("Po", "Pe", "Pf")
    return closes or not languages.identify(data.target, [suffix]).spaces_words
