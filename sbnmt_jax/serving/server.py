"""Runs the routes and the model side by side, until a signal comes."""

import asyncio
import socket

import uvicorn

from sbnmt_jax.serving.access import Access
from sbnmt_jax.serving.app import app_of
from sbnmt_jax.serving.service import Service


class Server(uvicorn.Server):
    """`run([listener])` serves. After SIGTERM or Ctrl-C, it first finishes what it has accepted."""

    def __init__(self, service: Service, access: Access, max_bytes: int) -> None:
        app = app_of(service, access, max_bytes)
        # An access log would show texts and keys that came in the address.
        config = uvicorn.Config(app, ws="none", lifespan="off", access_log=False, log_config=None)
        super().__init__(config)
        self._service = service

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        working = asyncio.create_task(self._service.run())
        working.add_done_callback(self._abandon)
        await super().serve(sockets)
        if working.done():
            working.result()

    def _abandon(self, _: object) -> None:
        """The model did not compile, so that what was accepted cannot be finished."""
        self.should_exit = self.force_exit = True
