"""The server, over real sockets on loopback, against what `load` gives."""

import asyncio
import contextlib
import dataclasses
import re
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode
from xml.etree import ElementTree

import jax
import numpy as np
import pytest
from libretranslatepy import LibreTranslateAPI

import sbnmt_jax
from sbnmt_jax.cli import main
from sbnmt_jax.inference.documents import Sentence
from sbnmt_jax.inference.search_inputs import Affixes
from sbnmt_jax.inference.translator import Translator
from sbnmt_jax.models.names import SYSTEMS
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.serving import languages, listening, reading
from sbnmt_jax.serving.batching import Batcher
from sbnmt_jax.serving.service import Service
from sbnmt_jax.storage.opening import open_model
from tests import served, tiny
from tests.served import JSON, LANGUAGES, answer_of, serving, wait_until

LINES = [source for source, _ in tiny.pairs(40, seed=5)]
FORM = {"Content-Type": reading.FORM}


@pytest.fixture(scope="module")
def model(run):
    return sbnmt_jax.load(run)


@pytest.fixture(scope="module")
def client(run):
    with serving(Service([open_model(run)], places=64)) as client:
        wait_until(lambda: client.ask("/health").status == 200)
        yield client


@pytest.fixture
def gate(monkeypatch):
    """Servers made from now on are not ready until it is set, and compile only what they use."""
    gate = threading.Event()
    monkeypatch.setattr(Service, "_compile", lambda _: gate.wait(120))
    yield gate
    gate.set()


@contextlib.contextmanager
def compilations():
    seen = []

    def note(event, seconds, **facts):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(facts)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def test_clients_at_once_get_what_python_gets_and_nothing_compiles(client, model):
    texts = [*LINES, "", " 7 ", "One two. Three!\n\nfour\r\n", "好 <b>", " ".join(LINES)]
    with compilations() as compiled, ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(client.translate, texts))
        whole = client.translate(texts)
        forced = client.translate(LINES[:3], prefix=["eins", "", "zwei"], suffix="vier")
        picture = client.ask("/picture", {"q": "two three"})
    assert not compiled
    expected = model.translate(texts)
    assert [answer.body["translatedText"] for answer in answers] == expected
    assert whole.body["translatedText"] == expected
    affixes = {"prefixes": ["eins", "", "zwei"], "suffixes": ["vier"] * 3}
    assert forced.body["translatedText"] == model.translate(LINES[:3], **affixes)
    assert "<r2l>" in ElementTree.fromstring(picture.body).itertext()
    assert picture.body == model.picture("two three")


def test_after_compiling_no_length_or_count_compiles_again(run):
    """With several widths and numbers of rows, and with sentences whose halves are mended."""
    blueprint = open_model(run)[0].changed(data={"max_length": 31}, search={"batch_size": 8})
    blueprint = dataclasses.replace(blueprint, system=SYSTEMS["meet"])
    translator = Translator(blueprint, tiny.random_params(blueprint.model()), quiet=True)
    with compilations() as before:
        translator.compile(8)
    rng = np.random.default_rng(0)
    with compilations() as after:
        for count in (1, 3, 7, 30):
            lines = [" ".join(["one"] * length) for length in rng.integers(1, 32, count)]
            translator.translate(lines)
            assert translator.translate(lines[:3], suffixes=["vier"] * min(count, 3))
    assert before
    assert not after
    with pytest.raises(UserError, match="--max_length of at most"):
        Translator(blueprint.changed(search={"max_length": 10**6}), translator._params).compile(8)


def test_answers_have_the_form_of_libretranslate(client, model):
    found = model.search(LINES[:6], nbest=4)
    others = [[*dict.fromkeys(h.text for h in each.hypotheses)][1:3] for each in found]
    many = client.translate(LINES[:6], alternatives=2, source="auto", format="text").body
    one = client.translate(LINES[0], alternatives="2", format=None, api_key="").body
    assert (many["alternatives"], one["alternatives"]) == (others, others[0])
    assert all(others)
    assert many["direction"] == [each.hypotheses[0].direction for each in found]
    assert [each["language"] for each in many["detectedLanguage"]] == ["en"] * 6
    assert not {"alternatives", "detectedLanguage"} & client.translate("one").body.keys()
    assert client.translate([], source="auto").body["translatedText"] == []

    theirs = LibreTranslateAPI(client.url)
    assert theirs.translate("one two", "en", "de") == model.translate(["one two"])[0]
    assert theirs.languages() == [
        {"code": "en", "name": "English", "targets": ["de"]},
        {"code": "de", "name": "German", "targets": []},
    ]
    assert theirs.detect("Die Kinder spielen heute im Garten.")[0]["language"] == "de"
    described = client.ask("/openapi.json").body["paths"]["/translate"]["post"]["requestBody"]
    assert "suffix" in described["content"][reading.FORM]["schema"]["properties"]


@pytest.mark.parametrize(
    ("setting", "code", "given", "other"),
    [
        ("eng_Latn", "en", "EN", "de"),
        ("zh", "zh", "zh-Hans", "zh-Hant"),
        ("text", "text", "text", "en"),
    ],
)
def test_a_language_has_the_code_that_clients_know(setting, code, given, other):
    side = languages.side(setting)
    assert (side.code, side.is_called(given), side.is_called(other)) == (code, True, False)


def test_every_way_to_send_a_text_gives_the_same(client):
    fields = {"q": '½ € "1" = 2', "source": "en", "target": "de"}  # No words, so it is copied.
    part = '--b\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'
    parts = "".join(part.format(*field) for field in fields.items()) + "--b--\r\n"
    ways = [
        ("/translate", fields, JSON),
        (
            "/translate",
            b'\xef\xbb\xbf{"q": "%b", "source": "en", "target": "de"}' % r"½ € \"1\" = 2".encode(),
            JSON,
        ),
        ("/translate", urlencode(fields), FORM),
        ("/translate", f"source=en&target=de&q={fields['q']}".encode(), FORM),
        ("/translate", parts.encode(), {"Content-Type": "multipart/form-data; boundary=b"}),
        (f"/translate?{urlencode(fields)}", b"", {}),
    ]
    assert [client.ask(*way).body.get("translatedText") for way in ways] == [fields["q"]] * 6
    repeated = client.ask("/translate", "q=1&q=2&source=en&target=de", FORM)
    assert repeated.body["translatedText"] == ["1", "2"]


def test_bad_input_gets_a_4xx_that_names_the_cause_and_is_not_logged(client, capfd, caplog):
    good = {"q": "one secret", **LANGUAGES}
    multipart = {"Content-Type": "multipart/form-data; boundary=b"}
    cases = [
        ({"q": None}, JSON, 400, "missing q"),
        ({"target": ""}, JSON, 400, "missing target"),
        ({"q": ["one", 2]}, JSON, 400, "q must be a string, or a list"),
        ({"q": [""] * 1001}, JSON, 400, "up to 1000"),
        ({"q": "\ud800"}, JSON, 400, "not valid"),
        ({"format": "html"}, JSON, 400, "plain text"),
        ({"target": "fr"}, JSON, 400, "translates en to de"),
        ({"source": "de"}, JSON, 400, "not supported"),
        ({"alternatives": -1}, JSON, 400, "whole number"),
        ({"prefix": ["eins", "zwei"]}, JSON, 400, "line for line"),
        ({"q": ["one"] * 9, "prefix": "a" * 1001}, JSON, 400, "1000 characters"),
        ({"suffix": "eins " * 30}, JSON, 400, "Shorten it"),
        ({"q": "one " * 5001}, JSON, 413, "20000 bytes"),
        ({}, {"Content-Type": "text/html"}, 400, "Content-Type"),
        (b"[]", JSON, 400, "JSON object"),
        (b"[" * 9000, JSON, 400, "not valid"),
        (b"q=%FF", FORM, 400, "UTF-8"),
        (b"q=\xff", FORM, 400, "UTF-8"),
        (b"secret", multipart, 400, "not valid"),
        (iter([b" " * 9000] * 3), JSON, 413, "20000 bytes"),
    ]
    for body, headers, status, hint in cases:
        answer = client.ask("/translate", good | body if isinstance(body, dict) else body, headers)
        assert (answer.status, [*answer.body]) == (status, ["error"]), hint
        assert hint in answer.body["error"]
    assert client.ask("/translate?q=secret")[:2] == (405, {"error": "Method Not Allowed"})
    assert "subwords" in client.ask("/picture", {"q": "..."}).body["error"]
    unsent = client.send("/translate", None, JSON | {"Content-Length": "1000000000"}, "POST")
    assert answer_of(unsent).status == 413
    assert "secret" not in "".join([*capfd.readouterr(), caplog.text])


def test_a_failing_search_or_a_stalled_body_harms_no_later_request(run, gate, monkeypatch, caplog):
    def fail(self, sentences, nbest):
        raise UserError(sentences[0].text)

    monkeypatch.setattr(Translator, "find", fail)
    monkeypatch.setattr(reading, "_PATIENCE", 0.2)
    gate.set()
    with serving(Service([open_model(run)], places=1)) as client:
        assert [client.translate("secret").status for _ in range(3)] == [500] * 3
        stalled = client.send("/translate", None, JSON | {"Content-Length": "9"}, "POST")
        assert answer_of(stalled).status == 408
        assert client.translate("7").body["translatedText"] == "7"
    assert "in fail" in caplog.text
    assert "secret" not in caplog.text


def test_a_full_queue_gets_429_and_a_client_that_leaves_frees_its_place(run, gate):
    service = Service([open_model(run)], places=2)
    with serving(service) as client:
        assert client.ask("/health")[:2] == (503, {"status": "compiling"})
        leaves, stays = (client.send("/translate", {"q": q, **LANGUAGES}) for q in ("one", "two"))
        wait_until(lambda: service._free == 0)
        refused = client.translate("7")
        assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
        leaves.close()
        wait_until(lambda: client.translate("7").status == 200)
        gate.set()
        assert answer_of(stays).status == 200
        assert client.ask("/health")[:2] == (200, {"status": "ok"})


def test_other_sites_and_wrong_keys_are_refused(client, run, gate):
    def from_page(client, origin, **headers):
        fields = {"q": "7", **LANGUAGES}
        answer = client.ask("/translate", fields, JSON | {"Origin": origin, **headers})
        return answer.status, answer.headers["Access-Control-Allow-Origin"]

    site = "https://site.example"
    assert from_page(client, client.url) == (200, None)
    assert from_page(client, site) == (403, None)
    assert from_page(client, "http://site.example", Host="site.example") == (403, None)
    with serving(Service([open_model(run)], 2), origins=(site,)) as shared:
        assert from_page(shared, site) == (200, site)
    with serving(Service([open_model(run)], 2), key="schlüssel") as locked:
        keys = [None, "schlussel", 7, "schlüssel"]
        assert [locked.translate("7", api_key=key).status for key in keys] == [403, 403, 403, 200]
        assert {locked.ask(path, {"q": "one"}).status for path in ("/picture", "/detect")} == {403}
        assert LibreTranslateAPI(locked.url, "schlüssel").translate("7", "en", "de") == "7"


def test_the_command_refuses_an_open_address_without_a_key(run, capsys, monkeypatch):
    monkeypatch.delenv(listening.KEY, raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = {
            "--host=0.0.0.0": listening.KEY,
            "--port=70000": "65535",
            f"--port={taken.getsockname()[1]}": "another --port",
        }
        for flag, hint in cases.items():
            assert main(["serve", f"--workdir={run}", flag]) == 1
            assert hint in capsys.readouterr().err


def test_sigterm_finishes_what_was_accepted(client, run, model):
    """The fixture has left the compiled programs in the cache."""
    server = tiny.start("sbnmt_jax/__main__.py", "serve", f"--workdir={run}", "--port=0", devices=4)
    try:
        own = served.Client(int(re.findall(r"127.0.0.1:(\d+)", server.stderr.readline())[0]))
        waiting = own.send("/translate", {"q": LINES, **LANGUAGES})
        assert own.ask("/health").status == 503
        server.send_signal(signal.SIGTERM)
        assert answer_of(waiting).body["translatedText"] == model.translate(LINES)
    finally:
        server.terminate()
        assert tiny.finish(server, 130) == "Ready.\n"


def test_short_requests_share_batches_and_pass_long_ones():
    batches, opened = [], threading.Event()

    def find(sentences, nbest):
        batches.append([sentence.text for sentence in sentences])
        assert sentences[0].text[0] == "s" or opened.wait(60)
        return [[(sentence.text, nbest)] for sentence in sentences]

    async def scenario():
        batcher = Batcher(find, size=4)

        def ask(name, count, nbest=1):
            own = [Sentence(f"{name}{i}", [], Affixes(), False) for i in range(count)]
            return asyncio.create_task(batcher(own, nbest))

        first, second, left = ask("a", 9), ask("b", 9), ask("c", 9)
        shorts = [ask("s", 1), ask("sn", 1, nbest=3), ask("st", 2)]
        working = asyncio.create_task(batcher.run(workers=2))
        answers = await asyncio.wait_for(asyncio.gather(*shorts), 60)
        assert answers == [[[("s0", 1)]], [[("sn0", 3)]], [[("st0", 1)], [("st1", 1)]]]
        assert sorted(batches) == [["a0", "b0", "c0", "a1"], ["s0", "st0", "st1"], ["sn0"]]
        left.cancel()
        await asyncio.wait([left])
        opened.set()
        assert await first == [[(f"a{i}", 1)] for i in range(9)]
        assert await second == [[(f"b{i}", 1)] for i in range(9)]
        assert sum(map(len, batches)) == 4 + 9 + 9 + 1
        working.cancel()

    asyncio.run(scenario())


def test_a_batch_has_sentences_like_the_one_that_has_waited_longest():
    batches = []

    def find(sentences, nbest):
        batches.append([len(sentence.ids) for sentence in sentences])
        return [[]] * len(sentences)

    async def scenario():
        batcher = Batcher(find, size=2)
        sentences = [Sentence("", [5] * length, Affixes(), False) for length in (9, 1, 5, 2, 8)]
        asked = asyncio.gather(*(batcher([sentence], 1) for sentence in sentences))
        working = asyncio.create_task(batcher.run(workers=1))
        await asked
        working.cancel()

    asyncio.run(scenario())
    assert batches == [[9, 8], [1, 2], [5]]
