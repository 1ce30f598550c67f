"""sacreBLEU's paired bootstrap, extended to the mean of several seeds.

Every system and seed is scored on the same resampled test sets. With one seed, the intervals and
p-values are those of `sacrebleu --paired-bs`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from sacrebleu.significance import estimate_ci

from sbnmt_jax.metrics import Counts

RESAMPLES, SEED = 1000, 12345  # sacreBLEU's defaults.


class Estimate(NamedTuple):
    score: float
    resampled: Float[np.ndarray, " resamples"]

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval."""
        return float(estimate_ci(self.resampled)[1])


def estimate(seeds: Sequence[Counts]) -> Estimate:
    size, rng = len(seeds[0].sentences), np.random.default_rng(SEED)
    draws = (rng.choice(size, size) for _ in range(RESAMPLES))
    resampled = np.mean([[counts.of(draw) for counts in seeds] for draw in draws], axis=1)
    return Estimate(float(np.mean([counts.of() for counts in seeds])), resampled)


def p_value(a: Estimate, b: Estimate) -> float:
    """sacreBLEU would call a system significantly different from itself; here that is 1."""
    if a.score == b.score:
        return 1.0
    gaps = abs(a.resampled - b.resampled)
    return float((gaps - gaps.mean() > abs(a.score - b.score)).sum() + 1) / (RESAMPLES + 1)
