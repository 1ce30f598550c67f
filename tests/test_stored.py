"""What users stored with a release must open in every later one. Never remake these archives.

`format-1.tar.gz` is the run of `tiny.train`, stopped at step 10 of its last stage, with an export
of its l2r stage and what each of the two made of some lines. `format-2.tar.gz` is that run
with tuning, finished and without its checkpoints, with an export of its last stage.

`format-2-defaults.tar.gz` is an l2r run with the default length limit, stopped at step 10, with
its corpus, whose targets have no-break spaces, and its config file, whose functions are its own.
"""

import json
import shutil

import pytest

import sbnmt_jax
from sbnmt_jax.cli import main
from sbnmt_jax.inference.search_inputs import limit_of
from sbnmt_jax.storage.opening import open_model
from tests import tiny


def unpacked(version, folder):
    shutil.unpack_archive(tiny.ROOT / f"tests/stored/format-{version}.tar.gz", folder)
    return folder


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["run", "model"])
def test_a_stored_model_translates_as_it_did(name, version, tmp_path):
    stored = unpacked(version, tmp_path)
    expected = json.loads((stored / "expected.json").read_text())[name]
    for found in sbnmt_jax.load(stored / name).search(expected):
        text, score, direction = expected[found.source]
        assert found.hypotheses[0] == (text, pytest.approx(score, abs=1e-4), direction)


def test_a_format_1_run_goes_on_untuned_and_is_tuned_by_reuse(tmp_path, corpus, caplog):
    old, default = unpacked(1, tmp_path) / "run", {"tune": True}
    results = tiny.train(corpus, old, default)
    assert results["stages"]["sb"]["steps"] == 24
    assert "sb: going on from step 10" in caplog.text
    assert "search" not in results["stages"]["sb"]
    assert tiny.train(corpus, old, default) == results
    assert "search" in tiny.train(corpus, tmp_path / "new", default, [old])["stages"]["sb"]
    assert "sb: copied" in caplog.text


def test_a_format_2_run_is_found_finished(tmp_path, corpus):
    run = unpacked(2, tmp_path) / "run"
    before = tiny.results(run)
    assert tiny.train(corpus, run, {"tune": True}) == before


def test_a_format_2_run_is_scored_anew_by_reuse_and_when_its_weights_change(
    tmp_path, corpus, caplog
):
    run, tuned = unpacked(2, tmp_path) / "run", {"tune": True}
    for _ in range(2):
        assert "norm:nfc" in tiny.train(corpus, tmp_path / "new", tuned, [run])["test"]["signature"]
    assert "sb: copied" in caplog.text
    shutil.rmtree(run / "sb")
    stages = tiny.train(corpus, run, tuned | {"train.microbatch_tokens": 16})["stages"]
    assert ["norm:nfc" in s["test"]["signature"] for s in stages.values()] == [False, False, True]


def test_a_format_2_run_keeps_its_functions_and_gets_the_new_defaults(tmp_path, capsys):
    stored = unpacked("2-defaults", tmp_path)
    run, config = stored / "run", stored / "mine.py"
    (stored / "in").write_text("One two. Three.\n7\n")
    decode = ["decode", f"--workdir={run}", f"--config={config}", f"--input={stored}/in"]
    assert main([*decode, "--format=jsonl"]) == 0
    printed = capsys.readouterr()
    split, copied = map(json.loads, printed.out.splitlines())
    assert (len(split["pieces"]), copied["text"]) == (2, "7")
    assert "made with" not in printed.err
    blueprint = open_model(run)[0]
    assert limit_of(blueprint, 4) == 2 * 3 * 4 + 10  # Its targets are three times as long.

    train = ["train", f"--config={config}", f"--workdir={run}", f"--config.data.path={stored}/data"]
    code = config.read_text()
    config.write_text(code.replace("length**alpha", "length**2"))
    assert main(train) == 1
    config.write_text(code)
    assert main(train) == 0
    assert "going on from step 10" in capsys.readouterr().err
