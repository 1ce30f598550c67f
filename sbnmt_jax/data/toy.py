"""A generated English-to-German task that cannot be solved word by word.

German puts the participle last, time before the object, the verb second after a fronted adverb
and last after "weil". Articles and adjectives agree with a noun that has not been written yet.
"""

import random

_SIZES = {"train": 12_000, "dev": 200, "test": 300}

_SUBJECTS = [
    ("dog", "Hund", "m"), ("teacher", "Lehrer", "m"), ("man", "Mann", "m"), ("cook", "Koch", "m"),
    ("cat", "Katze", "f"), ("woman", "Frau", "f"), ("sister", "Schwester", "f"),
    ("child", "Kind", "n"), ("girl", "Mädchen", "n"), ("horse", "Pferd", "n"),
]  # fmt: skip
_OBJECTS = [
    ("ball", "Ball", "m"), ("apple", "Apfel", "m"), ("key", "Schlüssel", "m"),
    ("bag", "Tasche", "f"), ("flower", "Blume", "f"), ("bottle", "Flasche", "f"),
    ("book", "Buch", "n"), ("picture", "Bild", "n"), ("bread", "Brot", "n"),
]  # fmt: skip
_ADJECTIVES = [
    ("small", "klein"), ("big", "groß"), ("old", "alt"), ("red", "rot"), ("beautiful", "schön"),
]  # fmt: skip
_VERBS = [
    ("see", "seen", "sehen", "gesehen"), ("buy", "bought", "kaufen", "gekauft"),
    ("find", "found", "finden", "gefunden"), ("paint", "painted", "malen", "gemalt"),
    ("hide", "hidden", "verstecken", "versteckt"), ("carry", "carried", "tragen", "getragen"),
]  # fmt: skip
_MODALS = [("can", "kann"), ("must", "muss"), ("will", "wird")]
_TIMES = [("today", "heute"), ("now", "jetzt"), ("here", "hier")]
_NOMINATIVE = {"m": ("der", "e"), "f": ("die", "e"), "n": ("das", "e")}
_ACCUSATIVE = _NOMINATIVE | {"m": ("den", "en")}

Pair = tuple[str, str]


def splits() -> dict[str, list[Pair]]:
    """The same on every call, and no sentence occurs twice."""
    rng = random.Random(0)
    pairs: dict[str, str] = {}
    while len(pairs) < sum(_SIZES.values()):
        pairs.update([_sentence(rng)])
    remaining = list(pairs.items())
    rng.shuffle(remaining)
    return {split: [remaining.pop() for _ in range(size)] for split, size in _SIZES.items()}


def _sentence(rng: random.Random) -> Pair:
    english, german = _clause(rng, rng.choice(["plain", "fronted"]))
    if rng.random() < 0.3:
        reason, grund = _clause(rng, "subordinate")
        english, german = f"{english} because {reason}", f"{german}, weil {grund}"
    return f"{english[0].upper()}{english[1:]}.", f"{german[0].upper()}{german[1:]}."


def _clause(rng: random.Random, form: str) -> Pair:
    subject = _noun_phrase(rng, _SUBJECTS, _NOMINATIVE)
    thing = _noun_phrase(rng, _OBJECTS, _ACCUSATIVE)
    forms = rng.choice(_VERBS)
    if rng.random() < 0.5:
        finite, verb = ("has", "hat"), (forms[1], forms[3])
    else:
        finite, verb = rng.choice(_MODALS), (forms[0], forms[2])
    time = rng.choice(_TIMES) if form == "fronted" or rng.random() < 0.5 else ("", "")

    english = [subject, finite, verb, thing]
    english.insert(0 if form == "fronted" else 4, time)
    german = {
        "plain": [subject, finite, time, thing, verb],
        "fronted": [time, finite, subject, thing, verb],
        "subordinate": [subject, time, thing, verb, finite],
    }[form]
    return " ".join(en for en, _ in english if en), " ".join(de for _, de in german if de)


def _noun_phrase(
    rng: random.Random, nouns: list[tuple[str, str, str]], case: dict[str, Pair]
) -> Pair:
    english, german, gender = rng.choice(nouns)
    article, ending = case[gender]
    if rng.random() < 0.4:
        adjective, stem = rng.choice(_ADJECTIVES)
        english, german = f"{adjective} {english}", f"{stem}{ending} {german}"
    return f"the {english}", f"{article} {german}"
