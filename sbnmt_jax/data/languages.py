"""Which language a name or a text is in, as far as splitting, joining and scoring need to know."""

import functools
import itertools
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
    parts = reversed(name.split("."))
    return next((found for found in map(_looked_up, parts) if found.code), UNKNOWN)


def identify(name: str, lines: Iterable[str]) -> Language:
    """By the name, unless the text shows that the name is wrong about spaces."""
    language = named(name)
    if not named(name.rpartition(".")[2]).spaces_words:
        return language
    # An inner suffix may name the other side, as in test.ja.ref.
    written = _unspaced_language(" ".join(itertools.islice(filter(None, lines), _SAMPLE)))
    return language if language.spaces_words == written.spaces_words else written


def _unspaced_language(sample: str) -> Language:
    def count(characters: str) -> int:
        return len(regex.findall(f"(?V1){characters}", sample))

    if sample.isascii() or count(f"[{UNSPACED}]") <= count(rf"[\p{{L}}--[{UNSPACED}]]+"):
        return UNKNOWN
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
