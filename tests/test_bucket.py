"""A gs:// workdir, through gcsfs, on an emulator that listens on loopback."""

import re
import signal
import socket
import threading
import time

import gcsfs
import pytest
from gcp_storage_emulator import server as emulator

import sbnmt_jax
from sbnmt_jax.data.corpus import open_corpus
from sbnmt_jax.runs import lock
from sbnmt_jax.runtime import files
from sbnmt_jax.runtime.errors import Stopped, UserError
from sbnmt_jax.storage.opening import export
from sbnmt_jax.training.monitor import Monitor
from tests import archives, forms, tiny
from tests.test_failures import signal_at
from tests.test_hosts import STEADY, start_hosts
from tests.test_sources import data_config


def with_crlf(body, request, decode=emulator._decode_raw_data):
    """gcsfs ends an upload's content with a bare LF, and the emulator would take a CR before it."""
    boundary = request.headers.get_boundary()
    if body and boundary:
        body = re.sub(rb"\n(?=--%b--$)" % boundary.encode(), b"\r\n", body)
    return decode(body, request)


@pytest.fixture(scope="module")
def bucket():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = emulator.create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
        patch.setattr(emulator, "_decode_raw_data", with_crlf)
        patch.setattr(lock, "BEAT_SECONDS", 0.3)
        yield "gs://bucket"
    server.stop()


@pytest.mark.parametrize("content", [b"", b"a\r", b"a\n", b"a\r\n", bytes(range(256))])
def test_an_object_comes_back_as_it_was_written(content, bucket):
    path = files.locate(f"{bucket}/object")
    files.write(path, content)
    assert path.read_bytes() == content


def test_a_run_in_a_bucket_stops_resumes_and_exports(bucket, run, corpus, monkeypatch):
    workdir, seldom = f"{bucket}/runs/a", {"train.checkpoint_every": 24, "pseudo.shard_size": 99}
    signal_at(monkeypatch, signal.SIGTERM, "sb", 7)
    with pytest.raises(Stopped):
        tiny.train(corpus, workdir, seldom)
    assert sbnmt_jax.load(workdir).translate(["one"])[0]
    assert tiny.train(corpus, workdir, seldom) == tiny.results(run)
    assert files.locate(f"{workdir}/sb/model/weights.safetensors").read_bytes() == tiny.weights(run)
    (last,) = files.children(files.locate(f"{workdir}/sb/checkpoints"))
    assert last.name == "24"
    export(workdir, f"{bucket}/model")
    assert sbnmt_jax.load(f"{bucket}/model").search(["one"]) == sbnmt_jax.load(run).search(["one"])


def test_many_hosts_train_in_a_bucket_on_a_glob_in_it(bucket, corpus, tmp_path, monkeypatch):
    pairs = tiny.pairs(100)
    for i, form in enumerate(["parquet", "tmx"]):
        (content,) = forms.FORMS[form][1](pairs[50 * i :][:50]).values()
        files.write(files.locate(f"{bucket}/data/{i}.{form}"), content)
    monkeypatch.setenv("SBNMT_CACHE", str(tmp_path / "cache"))
    flags = tiny.flags(corpus, f"{bucket}/runs/hosts", STEADY | {"data.train": f"{bucket}/data/*"})
    leader, follower = map(tiny.finish, start_hosts(flags, flags))
    assert f"writes the log and the workdir, is host 0 ({socket.gethostname()})" in follower
    assert "kept 100 of 100" in leader
    assert not (tmp_path / "cache/compiled").exists()
    found = files.read_json(files.locate(f"{bucket}/runs/hosts/results.json"))
    assert found["test"] == tiny.train(corpus, tmp_path / "alone", STEADY)["test"]


def test_training_goes_on_while_a_checkpoint_is_uploaded(bucket, corpus, monkeypatch):
    """The upload of step 12 is held back until step 18, after a dev score and its snapshot."""
    upload, observe, reached, waits = files._upload, Monitor.observe, threading.Event(), []

    def slow_upload(local, path):
        if "/checkpoints/12/" in str(path):
            waits.append(reached.wait(60))
        upload(local, path)

    def watch(monitor, step, metrics):
        observe(monitor, step, metrics)
        if step == 18:
            reached.set()

    monkeypatch.setattr(files, "_upload", slow_upload)
    monkeypatch.setattr(Monitor, "observe", watch)
    tiny.train(corpus, f"{bucket}/runs/slow", {"recipe": "l2r"})
    assert waits
    assert all(waits)


def test_tfds_prepares_locally_and_keeps_its_text_in_the_bucket(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("SBNMT_CACHE", str(tmp_path / "cache"))
    archives.write_gigaword(tmp_path)
    files.copy_tree(files.locate(tmp_path / "downloads"), files.locate(f"{bucket}/tfds/downloads"))
    with archives.offline():
        found = open_corpus(data_config("sb_gigaword", tfds_dir=f"{bucket}/tfds"))
    assert sorted(found.training_pairs()) == sorted(tiny.pairs(16))
    assert found.splits["train"].parts[0].paths[0].startswith(f"{bucket}/tfds/sbnmt_text/")
    assert not files.within(files.cache_folder("tfds"))


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_an_interrupted_upload_leaves_the_old_object(failure, bucket, monkeypatch):
    path = files.locate(f"{bucket}/{failure.__name__}")
    files.write(path, b"old")
    sync, failures = gcsfs.core.asyn.sync, [failure]

    def interrupted(loop, function, *arguments, **keywords):
        """Fails at the first call that carries data, as a signal or a dropped line would."""
        if failures and (keywords.get("data") or function.__name__ == "_put_file"):
            raise failures.pop()
        return sync(loop, function, *arguments, **keywords)

    monkeypatch.setattr(gcsfs.core.asyn, "sync", interrupted)
    with pytest.raises(failure):
        files.write(path, bytes(12 << 20))
    assert path.read_bytes() == b"old"
    files.write(path, bytes(12 << 20))
    assert path.stat().length == 12 << 20


def test_a_live_lease_is_respected_a_dead_one_taken_and_a_lost_one_noticed(bucket):
    workdir, lost = files.locate(f"{bucket}/runs/b"), []
    (workdir / ".lease").write_text("a killed run")
    with lock.held(workdir, lambda: lost.append(True)):
        with pytest.raises(UserError, match="Another run"), lock.held(workdir, print):
            pass
        assert not lost
        for _ in range(100):
            if not lost:
                (workdir / ".lease").write_text("a usurper")
                time.sleep(0.1)
        assert lost
    assert (workdir / ".lease").read_text() == "a usurper"
