"""The shapes in which sentences are searched. Each is a program to compile, so they are few.

Sentences are sorted into widths. A narrow width has a short cache, and a sentence that outgrows it
is searched again at the next.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from sbnmt_jax.data.packing import Lengths
from sbnmt_jax.inference import devices
from sbnmt_jax.inference.search_inputs import limit_of
from sbnmt_jax.ops.backend import on_cpu
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.storage.blueprint import Blueprint

_ACCELERATOR_WORK = 65_536  # Hypotheses times source positions on one device.
_QUEUE = 64  # Sentences that wait for each row.
_WORTH_COMPILING = 2**30  # Source positions times the square of the model's width.
_LONGEST_COMPILED = 4096  # Subwords of an output.


class Shape(NamedTuple):
    rows: int  # On each device.
    queue: int  # The sentences that those rows work through.
    width: int
    steps: int
    forced: bool


def narrow_widths(lengths: Lengths, widest: int, model_width: int) -> list[int]:
    """Three halvings of the widest and, where a CPU has much to do, some that fit more closely."""
    usual = [widest // n for n in (8, 4, 2) if widest // n >= 16]
    widths = [0]
    for width in sorted({widest * m // 2**n for m in (2, 3) for n in range(2, 12)}):
        work = np.sum((widths[-1] <= lengths) & (lengths < width)) * width * model_width**2
        if width in usual or (on_cpu() and width >= 16 and work >= _WORTH_COMPILING):
            widths.append(width)
    return widths[1:]


@dataclass(frozen=True)
class Shapes:
    """Those that suit each call's sentences. A shape is compiled when it is first used."""

    blueprint: Blueprint
    model_width: int
    beam_size: int

    def sizes(self, lengths: Lengths) -> Iterator[tuple[int, int]]:
        """The source width and the cache length of each search, smallest first."""
        blueprint, least = self.blueprint, self.blueprint.config.search.min_length + 1
        widest = blueprint.config.data.max_length + 1
        for width in narrow_widths(lengths, widest, self.model_width):
            yield width, min(limit_of(blueprint, width - 1) + 1, max(width * 5 // 4 + 4, least))
        # A generous max_length costs memory only once an output needs it.
        steps, most = max(2 * widest + 9, least), limit_of(blueprint, widest - 1) + 1
        while steps < most:
            yield widest, steps
            steps *= 4
        yield widest, most

    def of_lane(self, sentences: int, width: int, steps: int, forced: bool) -> Shape:
        """For a lane that has so many sentences to search."""
        rows = devices.rows_for(sentences, self._most_rows(width, steps))
        queue = rows if sentences <= rows * jax.local_device_count() else rows * _QUEUE
        return Shape(rows, queue, width, steps, forced)

    def of_job(self, sentences: int, lane: Shape) -> Shape:
        """A smaller shape for a lane's last few is not worth compiling."""
        return lane

    def _most_rows(self, width: int, steps: int) -> int:
        positions = max(width, steps // 3)
        if asked := devices.asked_rows(self.blueprint):
            return asked
        if not on_cpu():
            return _ACCELERATOR_WORK // positions // self.beam_size
        # A CPU pays for idle rows, but wide weights are worth reading for more rows at once.
        # Its kernels are fastest for multiples of 16.
        hypotheses = self.model_width // (2 * positions) * 16
        return min(max(hypotheses, 16), 256) // self.beam_size


@dataclass(frozen=True)
class FixedShapes(Shapes):
    """Few enough to compile in advance: no queue, and forced sentences one by one."""

    most: int  # Sentences that are searched at once.

    def every(self, forced: bool) -> Iterator[Shape]:
        sizes = list(self.sizes(np.zeros(0, int)))
        if (longest := sizes[-1][1] - 1) > _LONGEST_COMPILED:
            raise UserError(
                f"Outputs may have {longest} subwords, which is too many to compile for in "
                f"advance. Give a --max_length of at most {_LONGEST_COMPILED}."
            )
        for width, steps in sizes:
            largest = self.of_lane(self.most, width, steps, forced)
            for rows in devices.all_rows(largest.rows):
                yield largest._replace(rows=rows, queue=rows)

    def sizes(self, lengths: Lengths) -> Iterator[tuple[int, int]]:
        return super().sizes(lengths[:0])

    def of_lane(self, sentences: int, width: int, steps: int, forced: bool) -> Shape:
        share = 1 if forced else -(-self.most // jax.local_device_count())
        rows = devices.rows_for(sentences, min(share, self._most_rows(width, steps)))
        return Shape(rows, rows, width, steps, forced)

    def of_job(self, sentences: int, lane: Shape) -> Shape:
        rows = devices.rows_for(sentences, lane.rows)
        return lane._replace(rows=rows, queue=rows)
