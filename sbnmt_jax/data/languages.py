"""Which language a name or a text is in, as far as splitting, joining and scoring need to know."""

import functools
import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

import langcodes
import regex

# The scripts that put no spaces between words: as a character class, and by ISO 15924 code.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_CHINESE = ("Hans", "Hant", "Hani")
_OTHERS = ("Thai", "Laoo", "Khmr", "Mymr", "Tibt")

_SAMPLE = 1000  # Lines that show a text's script.


class Language(NamedTuple):
    code: str  # BCP 47, without script or region; "" if unknown.
    script: str

    @property
    def is_chinese(self) -> bool:
        return self.script in _CHINESE

    @property
    def spaces_words(self) -> bool:
        return self.spaces_sentences and self.script not in _OTHERS

    @property
    def spaces_sentences(self) -> bool:
        return self.script not in (*_CHINESE, "Jpan")


UNKNOWN = Language("", "")


@functools.cache
def named(name: str) -> Language:
    """The language of a code, a name or a file's suffixes: zh, zho, cmn_Hans, chinese, zh.txt."""
    last, *inner = name.split(".")[::-1]
    # In "test.ja-de.ref", the middle is a pair of languages and not a language with its region.
    parts = [last, *(part for part in inner if not re.fullmatch("[a-z]{2,3}-[a-z]{2,3}", part))]
    return next((found for found in map(_looked_up, parts) if found.code), UNKNOWN)


def identify(name: str, lines: Iterable[str]) -> Language:
    """Text without spaces is never taken for spaced text, whatever its file is called."""
    language = named(name)
    if not language.spaces_words:
        return language
    sample = " ".join(itertools.islice(filter(None, lines), _SAMPLE))
    if sample.isascii():
        return language

    def count(characters: str) -> int:
        return len(regex.findall(f"(?V1){characters}", sample))

    if count(f"[{UNSPACED}]") <= count(rf"[\p{{L}}--[{UNSPACED}]]+"):
        return language
    counts = {script: count(rf"\p{{Script={script}}}") for script in ("Hani", *_OTHERS)}
    # Japanese is mostly Han too, but hardly a sentence of it is without kana.
    counts["Jpan"] = 10 * count(r"[\p{Hiragana}\p{Katakana}]")
    return _looked_up(f"und-{max(counts, key=counts.__getitem__)}")


def _looked_up(name: str) -> Language:
    try:
        found = langcodes.get(name) if langcodes.tag_is_valid(name) else langcodes.find(name, "en")
    except LookupError:
        return UNKNOWN
    full = found.prefer_macrolanguage().maximize()
    code, script = full.language or "", full.script or ""
    # Most runs of three letters, such as txt and tgt, are the code of some small language.
    return Language(code, script) if len(code) == 2 or script != "Latn" else UNKNOWN
