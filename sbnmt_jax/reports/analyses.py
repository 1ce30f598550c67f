"""The paper's analyses of where in a sentence, and in which sentences, a system is right."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import sacrebleu
from jaxtyping import Int

from sbnmt_jax.metrics import Lines, given

Words = Sequence[list[str]]  # Of each sentence.

PARTS = 10


def edge_accuracy(outputs: Words, references: Words, *, last: bool) -> float:
    """The percentage of the references' first or last four words that are in the same place."""
    order, right, total = -1 if last else 1, 0, 0
    for output, reference in zip(outputs, references, strict=True):
        wanted = reference[::order][:4]
        right += sum(a == b for a, b in zip(output[::order], wanted, strict=False))
        total += len(wanted)
    return 100 * right / max(1, total)


def accuracy_by_position(outputs: Words, references: Words) -> list[float]:
    """For each tenth of the references, the percentage of its words in that tenth of the output."""

    def placed(words: list[str]) -> Counter[tuple[int, str]]:
        return Counter((int((i + 0.5) / len(words) * PARTS), w) for i, w in enumerate(words))

    right, total = np.zeros(PARTS), np.zeros(PARTS)
    for output, reference in zip(map(placed, outputs), map(placed, references), strict=True):
        for (part, word), count in reference.items():
            right[part] += min(count, output[part, word])
            total[part] += count
    return (100 * right / total.clip(1)).tolist()


def length_groups(lengths: Sequence[int], count: int = 5) -> dict[str, Int[np.ndarray, " members"]]:
    """Sentences in about equal groups, by their range of lengths."""
    sizes = np.array(lengths)
    edges = np.quantile(sizes, np.arange(1, count) / count, method="lower")
    group = np.searchsorted(edges, sizes)
    members = [np.flatnonzero(group == g) for g in np.unique(group)]
    return {"–".join(map(str, sorted({sizes[m].min(), sizes[m].max()}))): m for m in members}


def most_different(
    systems: Sequence[Lines], references: Sequence[Lines], count: int = 20
) -> list[tuple[int, list[float]]]:
    """The lines on which the best and worst sentence chrF lie furthest apart, with each chrF."""
    metric, differing = sacrebleu.CHRF(), {}
    for i, (gold, *outputs) in enumerate(zip(given(references), *systems, strict=True)):
        if len(distinct := set(outputs)) > 1:
            scores = {line: metric.sentence_score(line, gold).score for line in distinct}
            differing[i] = [scores[line] for line in outputs]
    return sorted(differing.items(), key=lambda item: min(item[1]) - max(item[1]))[:count]
