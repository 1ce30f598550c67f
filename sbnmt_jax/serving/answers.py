"""What each request means for the model, and what is said in return."""

from typing import Any

from sbnmt_jax.inference.documents import COPY, Translation
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.serving import languages
from sbnmt_jax.serving.languages import Side
from sbnmt_jax.serving.messages import Detected, Language, Translate, Translated
from sbnmt_jax.serving.service import Service

_AUTO = "auto"
_LONGEST_SHARED = 1000


def sides(service: Service) -> tuple[Side, Side]:
    data = service.blueprint.config.data
    return languages.side(data.source), languages.side(data.target)


def listed(source: Side, target: Side) -> list[Language]:
    """Clients look up the name of a target here too."""
    last = [Language(code=target.code, name=target.name, targets=[])] * (target.code != source.code)
    return [Language(code=source.code, name=source.name, targets=[target.code]), *last]


def detected(text: str, code: str = "") -> Detected:
    """How likely the text is to be in that language or, without one, in the likeliest."""
    found = languages.probabilities(text)
    code = code or next(iter(found))
    return Detected(language=code, confidence=round(100 * found.get(code, 0), 1))


async def translated(service: Service, asked: Translate) -> Translated:
    source, target = sides(service)
    is_auto, is_list = asked.source == _AUTO, isinstance(asked.q, list)
    if not ((is_auto or source.is_called(asked.source)) and target.is_called(asked.target)):
        raise UserError(
            f"{asked.source!r:.20} to {asked.target!r:.20} is not supported. "
            f"This model translates {source.code} to {target.code}."
        )
    texts = asked.q if isinstance(asked.q, list) else [asked.q]
    prefixes, suffixes = _affixes(asked.prefix, len(texts)), _affixes(asked.suffix, len(texts))
    found = await service.search(texts, prefixes, suffixes, asked.alternatives > 0)

    fields: dict[str, list[Any]] = {
        "translatedText": [each.text for each in found],
        "direction": [each.hypotheses[0].direction if each.text else COPY for each in found],
    }
    if asked.alternatives:
        fields["alternatives"] = [_others(each)[: asked.alternatives] for each in found]
    if is_auto:
        fields["detectedLanguage"] = [detected(" ".join(texts), source.code)] * len(texts)
    for flag in ("truncated", "shortened"):
        if any(flags := [getattr(each, flag) for each in found]):
            fields[flag] = flags
    return Translated.model_validate({name: x if is_list else x[0] for name, x in fields.items()})


def _affixes(given: str | list[str], count: int) -> list[str]:
    """One for each of so many texts."""
    if isinstance(given, list):
        return given
    if count > 1 and len(given) > _LONGEST_SHARED:  # It would be read once for each text.
        raise UserError(f"An affix for a whole list may have {_LONGEST_SHARED} characters.")
    return [given] * count


def _others(translation: Translation) -> list[str]:
    """Both directions may have found the same text."""
    return list(dict.fromkeys(hypothesis.text for hypothesis in translation.hypotheses))[1:]
