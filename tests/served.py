"""A server on loopback, in a thread of the test's own process, and a client for it."""

import contextlib
import http.client
import json
import threading
import time
from typing import NamedTuple

import uvicorn

from sbnmt_jax.serving import listening
from sbnmt_jax.serving.access import Access
from sbnmt_jax.serving.server import Server

LANGUAGES = {"source": "en", "target": "de"}
JSON = {"Content-Type": "application/json"}
MAX_BYTES = 20_000


class Answer(NamedTuple):
    status: int
    body: object
    headers: http.client.HTTPMessage


class Client(NamedTuple):
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def send(self, path, body=None, headers=JSON, method=None):
        """Returns the connection, whose answer is still to be read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers)
        return connection

    def ask(self, *arguments, **options):
        return answer_of(self.send(*arguments, **options))

    def translate(self, q, **fields):
        return self.ask("/translate", {"q": q, **LANGUAGES, **fields})


def answer_of(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        body = response.read().decode()
    is_json = response.headers["Content-Type"] == JSON["Content-Type"]
    return Answer(response.status, json.loads(body) if is_json else body, response.headers)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextlib.contextmanager
def in_a_thread(server, listener):
    client = Client(listener.getsockname()[1])
    thread = threading.Thread(target=uvicorn.Server.run, args=[server, [listener]], daemon=True)
    with listener:
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


def serving(service, **access):
    server = Server(service, Access(**access), MAX_BYTES)
    return in_a_thread(server, listening.listen("127.0.0.1", 0, has_key=False))
