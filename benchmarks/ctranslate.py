"""CTranslate2's search of a model of ours, from our ids to our ids."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ctranslate2

from sbnmt_jax.inference.search_inputs import limit_of
from sbnmt_jax.inference.searcher import Tokenised
from sbnmt_jax.storage.blueprint import Blueprint


def searcher(
    folder: Path, blueprint: Blueprint, batch: int, **options: Any
) -> Callable[[Tokenised], list[list[int]]]:
    """With our beam size and length limits, in batches sorted by length."""
    translator, search = ctranslate2.Translator(str(folder), **options), blueprint.config.search
    source, target = blueprint.vocabulary
    ids = {name: i for i, name in enumerate(target.names)}
    first = [] if target.first is None else [target.names[target.first]]

    def submit(sources: Tokenised) -> Any:
        return translator.translate_batch(
            [[source.names[i] for i in sentence] for sentence in sources],
            [first] * len(sources) if first else None,
            asynchronous=True,
            beam_size=search.beam_size,
            min_decoding_length=search.min_length,
            max_decoding_length=limit_of(blueprint, len(sources[0])),
        )

    def translate(sources: Tokenised) -> list[list[int]]:
        order = sorted(range(len(sources)), key=lambda i: -len(sources[i]))
        batches = [
            [sources[i] for i in order[at : at + batch]] for at in range(0, len(order), batch)
        ]
        pending = dict(zip(order, itertools.chain(*map(submit, batches)), strict=True))
        return [
            [ids[name] for name in pending[i].result().hypotheses[0]] for i in range(len(sources))
        ]

    return translate
