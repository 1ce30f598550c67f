"""Everything that `sbnmt compare` finds, as one JSON value. The first system is the baseline."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from sbnmt_jax import metrics
from sbnmt_jax.config.schema import DataConfig
from sbnmt_jax.data.corpus import TestSet
from sbnmt_jax.reports import analyses, bootstrap
from sbnmt_jax.reports.trials import Trial

Comparison = dict[str, Any]


def compare(systems: dict[str, list[Trial]], test: TestSet, config: DataConfig) -> Comparison:
    """`test.sources` may be empty; sentences are then grouped by the reference's length."""
    references, config = test.references, metrics.settled(config, test.references)
    counts = {
        name: [metrics.main_counts(trial.outputs, references, config) for trial in trials]
        for name, trials in systems.items()
    }
    estimates = {name: bootstrap.estimate(seeds) for name, seeds in counts.items()}
    baseline = next(iter(estimates.values()))
    gold = metrics.words(references[0], config)
    of_source = metrics.settled(DataConfig(target=config.source), [test.sources])
    groups = analyses.length_groups(list(map(len, metrics.words(test.sources, of_source) or gold)))

    rows = [
        {
            "name": name,
            "score": estimates[name].score,
            "margin": estimates[name].margin,
            "seeds": [seed.of() for seed in counts[name]],
            "gain": estimates[name].score - baseline.score,
            "p": {
                other: bootstrap.p_value(estimates[name], estimates[other])
                for other in systems
                if other != name
            },
            "search": [trial.search for trial in trials if trial.search],
            "by_length": {
                label: fmean(seed.of(chosen) for seed in counts[name])
                for label, chosen in groups.items()
            },
            **_mean(
                [
                    _figures(*seed, test, gold, config)
                    for seed in zip(trials, counts[name], strict=True)
                ]
            ),
        }
        for name, trials in systems.items()
    ]
    return {
        "metric": metrics.main_metric(config),
        "signature": metrics.signature(metrics.bleu_metric(config), references),
        "sentences": len(references[0]),
        "length_of": "source" if test.sources else "reference",
        "systems": rows,
        "differences": _differences(systems, test),
    }


def _figures(
    trial: Trial, counts: metrics.Counts, test: TestSet, gold: list[list[str]], config: DataConfig
) -> dict[str, Any]:
    outputs = metrics.words(trial.outputs, config)
    bleu = counts
    if metrics.main_metric(config) != "bleu":
        bleu = metrics.counts_of(metrics.bleu_metric(config), trial.outputs, test.references)
    written, wanted = bleu.sentences[:, :2].sum(0).tolist()
    return trial.figures | {
        "bleu": bleu.of(),
        "chrf": metrics.chrf(trial.outputs, test.references, config)["chrf"],
        "length_ratio": written / max(1, wanted),
        "first_four": analyses.edge_accuracy(outputs, gold, last=False),
        "last_four": analyses.edge_accuracy(outputs, gold, last=True),
        "by_position": analyses.accuracy_by_position(outputs, gold),
        "by_beam": {
            str(beam): metrics.main_score(lines, test.references, config)
            for beam, lines in trial.by_beam.items()
        },
    }


def _mean(seeds: Sequence[Any]) -> Any:
    """Of numbers or lists of them, or key by key over the keys that all seeds have."""
    if isinstance(seeds[0], dict):
        shared = [key for key in seeds[0] if all(key in seed for seed in seeds)]
        return {key: _mean([seed[key] for seed in seeds]) for key in shared}
    return np.mean(seeds, axis=0).tolist()


def _differences(systems: dict[str, list[Trial]], test: TestSet) -> list[dict[str, Any]]:
    outputs = [trials[0].outputs for trials in systems.values()]
    return [
        {
            "line": i + 1,
            "source": test.sources[i] if test.sources else None,
            "references": [reference[i] for reference in test.references],
            "outputs": [
                {"system": name, "text": lines[i], "chrf": score}
                for name, lines, score in zip(systems, outputs, scores, strict=True)
            ],
        }
        for i, scores in analyses.most_different(outputs, test.references)
    ]
