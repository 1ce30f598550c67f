"""What users stored with a release must open in every later one. Never remake these archives.

`format-1.tar.gz` is the run of `tiny.train`, stopped at step 10 of its last stage, with an export
of its l2r stage and what each of the two made of some lines.
"""

import json
import shutil

import pytest

import sbnmt_jax
from tests import tiny


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(tiny.ROOT / "tests/stored/format-1.tar.gz", tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["run", "model"])
def test_format_1_translates_as_it_did(name, stored):
    expected = json.loads((stored / "expected.json").read_text())[name]
    for found in sbnmt_jax.load(stored / name).search(expected):
        text, score, direction = expected[found.source]
        assert found.hypotheses[0] == (text, pytest.approx(score, abs=1e-4), direction)


def test_a_format_1_run_goes_on(stored, corpus, caplog):
    assert tiny.train(corpus, stored / "run")["stages"]["sb"]["steps"] == 24
    assert "sb: going on from step 10" in caplog.text
