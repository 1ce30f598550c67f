"""Times `sbnmt serve` on loopback against `decode` and `translate`, and then under bad requests.

python benchmarks/serve.py RUN TEXT [--requests=20000] [--plain]
"""

import argparse
import asyncio
import collections
import functools
import itertools
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).parent.parent))

import sbnmt_jax
from benchmarks.commands import log_until, megabytes
from benchmarks.features import PLAIN, Feature, command_seconds, flags_of
from benchmarks.race import seconds_of
from sbnmt_jax.data import text
from sbnmt_jax.inference.translator import Translator
from sbnmt_jax.runtime import files

CLIENTS, _ALONE = 32, 200
_MALFORMED = [b"{", b"[]", b"\xff", b'{"q": 7}', b'{"q": "\\ud800"}', b"[" * 5000, b" " * 300_000]


class Request(NamedTuple):
    body: bytes
    is_abandoned: bool = False


class Answer(NamedTuple):
    status: int  # 0 if the client left.
    body: bytes
    seconds: float


async def client(port: int, queue: Iterator[tuple[int, Request]], done: dict[int, Answer]) -> None:
    """One request at a time. It shares the server's cores, so it is as lean as can be."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for number, (body, is_abandoned) in queue:
        started = time.perf_counter()
        writer.write(
            b"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
        )
        if is_abandoned:
            await asyncio.sleep(number % 7 / 1000)
            writer.close()
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            done[number] = Answer(0, b"", 0)
            continue
        head = await reader.readuntil(b"\r\n\r\n")
        answer = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        done[number] = Answer(int(head.split()[1]), answer, time.perf_counter() - started)
    writer.close()


async def send(port: int, requests: Iterable[Request], clients: int) -> list[Answer]:
    queue, done = enumerate(requests), dict[int, Answer]()
    await asyncio.gather(*(client(port, queue, done) for _ in range(clients)))
    return [done[number] for number in range(len(done))]


async def beside(port: int, document: Request, requests: list[Request]) -> list[Answer]:
    """Short requests one by one, for as long as the document takes."""
    long = asyncio.create_task(send(port, [document], 1))
    await asyncio.sleep(0.01)
    return await send(port, itertools.takewhile(lambda _: not long.done(), requests), 1)


def with_faults(requests: list[Request], count: int) -> list[Request]:
    """A twentieth of them are malformed, and as many abandoned."""
    mixed = list(itertools.islice(itertools.cycle(requests), count))
    for i, body in zip(range(0, count, 20), itertools.cycle(_MALFORMED)):
        mixed[i] = Request(body)
    for i in range(10, count, 20):
        mixed[i] = Request(mixed[i].body, is_abandoned=True)
    return mixed


def request_of(model: Translator, q: str) -> Request:
    data = model.config.data
    return Request(json.dumps({"q": q, "source": data.source, "target": data.target}).encode())


def latency(answers: list[Answer]) -> float:
    return milliseconds(answer.seconds for answer in answers)


def milliseconds(seconds: Iterable[float]) -> float:
    return round(1000 * statistics.median(seconds), 1)


def speeds(port: int, model: Translator, lines: list[str]) -> dict[str, float]:
    """The server and Python take turns, on the same lines."""
    requests, expected = [request_of(model, line) for line in lines], model.translate(lines)
    rates, served, same = [], [], len(lines)
    for _ in range(3):
        rates.append(len(lines) / seconds_of(lambda: model.translate(lines), 0)[0])
        started = time.perf_counter()
        answers = asyncio.run(send(port, requests, CLIENTS))
        served.append(len(lines) / (time.perf_counter() - started))
        found = (json.loads(answer.body)["translatedText"] for answer in answers)
        same = min(same, sum(map(str.__eq__, found, expected)))
    calls = (functools.partial(model.translate, [line]) for line in lines[:_ALONE])
    document = request_of(model, "\n".join(lines[:1000]))
    return {
        "translate_per_second": round(statistics.median(rates)),
        "served_per_second": round(statistics.median(served)),
        "same_translations": same / len(lines),
        "translate_alone_ms": milliseconds(seconds_of(call, 0)[0] for call in calls),
        "served_alone_ms": latency(asyncio.run(send(port, requests[:_ALONE], 1))),
        "beside_a_document_ms": latency(asyncio.run(beside(port, document, requests[:_ALONE]))),
    }


def decode_rate(run: str, settings: dict[str, Any], lines: list[str]) -> int:
    """Of the whole command, once its programs are in the cache."""
    with tempfile.TemporaryDirectory() as folder:
        command = Feature([run], settings), {"input": lines}, Path(folder)
        return round(len(lines) / min(command_seconds(*command) for _ in range(2)))


def endurance(port: int, server: subprocess.Popen[str], requests: list[Request]) -> dict[str, Any]:
    statuses, memory = collections.Counter[int](), [megabytes(server)]
    for tenth in itertools.batched(requests, max(1, len(requests) // 10)):
        statuses.update(answer.status for answer in asyncio.run(send(port, tenth, CLIENTS)))
        memory.append(megabytes(server))
    return {"statuses": statuses, "megabytes": list(map(round, memory))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("text", type=files.locate)
    parser.add_argument("--requests", type=int, default=20_000)
    parser.add_argument("--plain", action="store_true", help="a beam of 4, without rescoring")
    arguments = parser.parse_args()
    settings = PLAIN if arguments.plain else {}
    lines = list(dict.fromkeys(filter(None, text.read_lines(arguments.text, "utf-8"))))

    command = [sys.executable, "-m", "sbnmt_jax", "serve", f"--workdir={arguments.run}", "--port=0"]
    started = time.perf_counter()
    server = subprocess.Popen([*command, *flags_of(settings)], stderr=subprocess.PIPE, text=True)
    try:
        said = log_until(server, "Ready.")
        results: dict[str, Any] = {"ready_seconds": round(time.perf_counter() - started, 1)}
        port = int(re.findall(r"127.0.0.1:(\d+)", said)[0])
        model = sbnmt_jax.load(arguments.run, **settings)
        results |= speeds(port, model, lines)
        results["decode_per_second"] = decode_rate(arguments.run, settings, lines)
        requests = with_faults([request_of(model, line) for line in lines], arguments.requests)
        results |= endurance(port, server, requests)
    finally:
        server.terminate()
    print(json.dumps(results | {"log": server.communicate()[1]}))


if __name__ == "__main__":
    main()
