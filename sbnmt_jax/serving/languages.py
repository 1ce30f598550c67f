"""A model's two languages as clients name them, and the language of a text."""

import functools
from typing import NamedTuple

import langcodes
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from sbnmt_jax.data.languages import named

_ENOUGH = 1000  # Characters that show a text's language.


class Side(NamedTuple):
    code: str
    name: str
    spellings: frozenset[str]  # In lower case.

    def is_called(self, given: str) -> bool:
        return given.lower() in self.spellings


@functools.cache
def side(setting: str) -> Side:
    """`setting` is `data.source` or `data.target`. A summariser's need not name a language."""
    code, script = named(setting)
    if not code:
        return Side(setting, setting, frozenset([setting.lower()]))
    spellings = frozenset(map(str.lower, [setting, code, f"{code}-{script}"]))
    return Side(code, langcodes.get(code).display_name("en"), spellings)


def probabilities(text: str) -> dict[str, float]:
    """By language code, the likeliest first."""
    return dict(_identifier().rank(text[:_ENOUGH]))


@functools.cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
