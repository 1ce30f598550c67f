"""Batches the sentences of requests as they arrive. Nothing waits for a batch to fill."""

import asyncio
import heapq
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import NamedTuple

from sbnmt_jax.inference.documents import Sentence
from sbnmt_jax.inference.searcher import Found

Find = Callable[[Sequence[Sentence], int], list[list[Found]]]

SHORT = 8  # The most sentences of a request that never waits behind a longer one.
_CHOICE = 4  # Batches' worth of sentences, among which one batch is chosen.


class _Kind(NamedTuple):
    """Requests of one kind can share a batch."""

    is_long: bool
    is_forced: bool
    nbest: int


class _Job:
    def __init__(self, sentences: Sequence[Sentence], nbest: int) -> None:
        self.sentences, self.left = sentences, deque(range(len(sentences)))
        self.kind = _Kind(len(sentences) > SHORT, any(any(s.affixes) for s in sentences), nbest)
        self.found: dict[int, list[Found]] = {}
        self.done = asyncio.get_running_loop().create_future()

    def length(self, sentence: int) -> int:
        return len(self.sentences[sentence].ids)


class Batcher:
    """Its methods run in one event loop, and `find` in other threads."""

    def __init__(self, find: Find, size: int) -> None:
        self._find, self._size = find, size
        self._waiting: list[_Job] = []  # The one that has waited longest is first.
        self._arrived = asyncio.Event()

    async def __call__(self, sentences: Sequence[Sentence], nbest: int) -> list[list[Found]]:
        """As `find`. Once it is cancelled, no further sentence of it is searched."""
        if not sentences:
            return []
        job = _Job(sentences, nbest)
        self._waiting.append(job)
        self._arrived.set()
        try:
            await job.done
        finally:
            if job in self._waiting:
                self._waiting.remove(job)
        return [job.found[i] for i in range(len(sentences))]

    async def run(self, workers: int) -> None:
        """Searches so many batches side by side. The last worker is kept for short requests."""
        threads = ThreadPoolExecutor(workers)
        await asyncio.gather(*(self._work(threads, i + 1 < workers) for i in range(workers)))

    async def _work(self, threads: Executor, takes_long: bool) -> None:
        while True:
            if batch := self._take(takes_long):
                await self._search(threads, batch)
            else:
                self._arrived.clear()
                await self._arrived.wait()

    def _take(self, takes_long: bool) -> list[tuple[_Job, int]]:
        """The first request's next sentence, and those nearest in length among the next few."""
        able = [job for job in self._waiting if takes_long or not job.kind.is_long]
        if not able:
            return []
        mates, most = [job for job in able if job.kind == able[0].kind], _CHOICE * self._size
        turns = ((job, job.left[n]) for n in range(most) for job in mates if n < len(job.left))
        length = able[0].length(able[0].left[0])
        batch = heapq.nsmallest(
            self._size, itertools.islice(turns, most), lambda x: abs(_Job.length(*x) - length)
        )
        for job, i in batch:
            job.left.remove(i)
        served = dict(batch)  # They go to the end of the queue.
        self._waiting = sorted((job for job in self._waiting if job.left), key=served.__contains__)
        return batch

    async def _search(self, threads: Executor, batch: list[tuple[_Job, int]]) -> None:
        sentences, nbest = [job.sentences[i] for job, i in batch], batch[0][0].kind.nbest
        try:
            found = await asyncio.wrap_future(threads.submit(self._find, sentences, nbest))
        except Exception as error:  # It is wrapped, since it is the fault of no one request.
            for job, _ in batch:
                if not job.done.done():
                    job.done.set_exception(ExceptionGroup("A batch failed.", [error]))
            return
        for (job, i), hypotheses in zip(batch, found, strict=True):
            job.found[i] = hypotheses
            if len(job.found) == len(job.sentences) and not job.done.done():
                job.done.set_result(None)
