"""A model that many requests use at once."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sbnmt_jax.inference import devices
from sbnmt_jax.inference.devices import Member
from sbnmt_jax.inference.documents import Translation
from sbnmt_jax.inference.translator import Translator
from sbnmt_jax.ops.backend import on_cpu
from sbnmt_jax.serving import languages
from sbnmt_jax.serving.batching import Batcher

log = logging.getLogger(__name__)

_CPU_BATCH, _ACCELERATOR_BATCH = 8, 64  # Sentences. Small batches stay full and of like length.
_BRIEF = 2000  # Characters that are prepared too quickly to be worth another thread.


class Busy(Exception):
    """Every place is taken."""


class Service:
    """`members` are a model or an ensemble, and `places` the most requests that it holds."""

    def __init__(self, members: Sequence[Member], places: int) -> None:
        (self.blueprint, params), *others = members
        self.is_ready, self.draws, self._free = False, not others, places
        # Each worker is a lane, so that none waits for another's batch to end.
        self._workers = max(2, devices.lanes(self.blueprint))
        one_lane = self.blueprint.changed(train={"cpu_devices": 1})
        self._translator = Translator(one_lane, params, *others)
        usual = _CPU_BATCH if on_cpu() else _ACCELERATOR_BATCH
        self._batch_size = self.blueprint.search.batch_size or usual
        self._batcher = Batcher(self._translator.find, self._batch_size)
        self._slow = ThreadPoolExecutor(1)  # For compiling, pictures and the text of documents.

    async def run(self) -> None:
        """Compiles, and then searches until it is cancelled. Requests wait for the former."""
        await self._aside(self._compile)
        self.is_ready = True
        log.info("Ready.")
        await self._batcher.run(self._workers)

    async def search(
        self, texts: list[str], prefixes: list[str], suffixes: list[str], alternatives: bool
    ) -> list[Translation]:
        """As `Translator.search`, with the whole beam if `alternatives`."""
        documents, nbest = self._translator.documents, self.blueprint.search.beam_size
        is_brief = sum(len(text) + 1 for text in [*texts, *prefixes, *suffixes]) <= _BRIEF
        call = _at_once if is_brief else self._aside
        with self._place():
            prepared = await call(documents.prepare, texts, prefixes, suffixes)
            found = await self._batcher(prepared.sentences, nbest if alternatives else 1)
            return await call(documents.finish, prepared, found)

    async def picture(self, text: str) -> str:
        with self._place():
            return await self._aside(self._translator.picture, text)

    def _compile(self) -> None:
        self._translator.compile(self._batch_size)
        languages.probabilities("")

    async def _aside[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self._slow.submit(function, *arguments))

    @contextlib.contextmanager
    def _place(self) -> Iterator[None]:
        if not self._free:
            raise Busy
        self._free -= 1
        try:
            yield
        finally:
            self._free += 1


async def _at_once[T](function: Callable[..., T], *arguments: Any) -> T:
    return function(*arguments)
