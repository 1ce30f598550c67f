"""Translating and scoring with a finished run, from Python and from the command line."""

import gzip
import json
import shutil
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import sacrebleu
from numpy.testing import assert_allclose

import sbnmt_jax
from sbnmt_jax.cli import main
from sbnmt_jax.inference import devices
from sbnmt_jax.inference.searcher import Searcher
from sbnmt_jax.inference.shapes import narrow_widths
from sbnmt_jax.inference.translator import Translator
from sbnmt_jax.models import fusion
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.search.beam import Hypotheses
from sbnmt_jax.storage.opening import open_model
from tests import oracle, tiny

LINES = [source for source, _ in tiny.pairs(16, seed=5)]


@pytest.fixture
def decode(run, tmp_path, capsys):
    def decode(content, *flags):
        (tmp_path / "in").write_text(content, "utf-8")
        assert main(["decode", f"--workdir={run}", f"--input={tmp_path / 'in'}", *flags]) == 0
        return capsys.readouterr().out.split("\n")[:-1]

    return decode


def test_decoding_the_test_set_gives_the_reported_score(decode, run, corpus):
    outputs = decode((corpus / "test.en").read_text())
    references = (corpus / "test.de").read_text("utf-8").splitlines()
    reported = tiny.results(run)["test"]
    assert reported["bleu"] == sacrebleu.corpus_bleu(outputs, [references]).score
    # So small a model may have no 4-gram right, and a BLEU of 0 would prove nothing.
    assert reported["chrf"] == sacrebleu.corpus_chrf(outputs, [references]).score > 0
    assert reported["signature"].startswith("nrefs:1|case:mixed|eff:no|tok:13a")


def test_blank_lines_stay_blank_and_no_other_line_is(decode):
    outputs = decode("one\n\n  \ntwo\n</s> <l2r> <pad> ▁\n😀\nქართული\na\tb\n")
    assert [bool(line) for line in outputs] == [True, False, False] + [True] * 5
    assert decode("") == []


def test_a_long_paragraph_is_translated_whole(decode):
    sentences = [f"{line}." for line in LINES]
    (record,) = map(json.loads, decode(" ".join(sentences), "--format=jsonl"))
    assert [piece["source"] for piece in record["pieces"]] == sentences
    assert record["text"] == " ".join(decode("\n".join(sentences)))


def test_a_summariser_reads_the_beginning_and_says_so(run, caplog):
    blueprint, params = open_model(run)
    summariser = Translator(blueprint.changed(data={"task": "summarisation"}), params)
    long, start = summariser.search(["one two three " * 20, "one two three " * 5])
    assert (long.shortened, start.shortened, long.text) == (True, False, start.text)
    assert "first 15 subwords: 1" in caplog.text


def test_nbest_gives_scores_and_directions(decode):
    record, blank = map(json.loads, decode("one two\n\n", "--nbest=3", "--format=jsonl"))
    scores = [hypothesis["score"] for hypothesis in record["nbest"]]
    assert scores == sorted(scores, reverse=True)
    assert (len(scores), blank["nbest"]) == (3, [])
    assert record["nbest"][0] == {key: record[key] for key in ("text", "score", "direction")}
    rows = [f"1\t{h['score']:.4f}\t{h['direction']}\t{h['text']}" for h in record["nbest"]]
    assert decode("one two\n\n", "--nbest=3") == [*rows, "2\t\t\t"]
    assert json.loads(decode("one", "--format=jsonl", "--stage=r2l")[0])["direction"] == "r2l"


def test_minimum_and_maximum_length(run):
    translator = sbnmt_jax.load(run, min_length=3, max_length=4)
    encode = open_model(run)[0].vocabulary.target.encode
    assert {len(ids) for ids in encode(translator.translate(LINES))} <= {3, 4}
    assert not {len(ids) for ids in encode(sbnmt_jax.load(run).translate(LINES))} <= {3, 4}


def test_scores_equal_numpy_with_the_interaction_off(run, tmp_path, capsys):
    pairs = [*tiny.pairs(3), ("one", "eins " * 40), ("one", "")]
    for name, lines in zip("st", zip(*pairs, strict=True), strict=True):
        (tmp_path / name).write_text("\n".join(lines) + "\n", "utf-8")
    command = ["score", f"--workdir={run}", f"--source={tmp_path}/s", f"--target={tmp_path}/t"]
    assert main([*command, "--format=jsonl"]) == 0
    *records, blank = map(json.loads, capsys.readouterr().out.splitlines())
    assert blank == {"interaction": "off", "tokens": []}

    blueprint, params = open_model(run)
    for pair, record in zip(pairs, records, strict=False):
        source, target = blueprint.vocabulary.source.encode(pair)
        slow = oracle.model(params, blueprint.config.model, None, source)
        assert len(record["tokens"]) == len(target) + 1
        for label, start, order in [("l2r", oracle.L2R, 1), ("r2l", oracle.R2L, -1)]:
            (logits,) = oracle.teacher_forced(slow, [[start, *target[::order]]])
            wanted = zip(logits, [*target[::order], oracle.EOS], strict=True)
            *words, end = [oracle.log_softmax(row)[token] for row, token in wanted]
            assert_allclose(record[label]["token_log_probs"], [*words[::order], end], atol=1e-4)
            assert_allclose(record[label]["log_prob"], sum(words) + end, rtol=1e-4)


@pytest.mark.parametrize(
    ("flag", "hint"),
    [
        ("--beam_size=3", "Try 4"),
        ("--beam_size=0", "beam_size"),
        ("--nbest=5", "beam size, 4"),
        ("--batch_size=-1", "batch_size"),
        ("--stage=best", "l2r, r2l, sb"),
        ("--workdir=nowhere", "neither a run nor"),
        ("--top_p=0", "top_p"),
        ("--prefixes=CORPUS/train.de", "has 16 lines, but"),
        ("--input=nothing", "nothing: No such file"),
        ("--encoding=klingon", "known encoding"),
        ("--picture=a.png", ".svg"),
        ("--output=.", "is a folder"),
    ],
)
def test_bad_arguments_get_a_message(flag, hint, run, corpus, capsys):
    flag = flag.replace("CORPUS", str(corpus))
    assert main(["decode", f"--workdir={run}", f"--input={corpus / 'test.en'}", flag]) == 1
    assert hint in capsys.readouterr().err


@pytest.mark.parametrize("lines", ["one", None, 5, [None], ["\ud800"], ["a" * 1_000_001]])
def test_bad_python_input_gets_a_message(lines, run):
    with pytest.raises(UserError):
        sbnmt_jax.load(run).translate(lines)


def test_numpys_numbers_are_numbers(run):
    given = sbnmt_jax.load(run, beam_size=np.int64(4), alpha=np.float32(1), rescore=np.False_)
    assert given.search(LINES, np.int64(2)) == sbnmt_jax.load(run).search(LINES, 2)


def test_a_fusion_whose_weights_the_model_lacks_gets_a_message(run):
    with pytest.raises(UserError, match="do not fit the model: .*gate.kernel is missing"):
        sbnmt_jax.load(run, fusion=fusion.gate).translate(["one"])


def test_scores_that_are_not_finite_give_an_error_and_no_blank_line(run):
    with pytest.raises(UserError, match="finite score"):
        sbnmt_jax.load(run, length_norm=lambda length, alpha: length * np.nan).translate(["one"])


def test_a_cache_folder_that_cannot_be_made_is_named(corpus, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SBNMT_CACHE", str(corpus / "train.en/cache"))
    assert main(["train", *tiny.flags(corpus, tmp_path)]) == 1
    assert "Set SBNMT_CACHE" in capsys.readouterr().err


@pytest.mark.parametrize(
    "command",
    [
        "decode --input=~/a.en --output=~/a.en",
        "decode --input=a.en --output=~/no/../link",
        "decode --input=~/link --output=hard",
        "decode --input=a.en --output=~/new.svg --picture=new.svg",
        "decode --input=a.en --output=~/run/sb/model/weights.safetensors",
        "score --source=b.de --target=a.en --output=~/a.en",
    ],
)
def test_an_input_is_not_replaced_however_its_path_is_spelt(command, run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run, "run")
    for name in ("a.en", "b.de"):
        (tmp_path / name).write_text("one\n")
    (tmp_path / "link").symlink_to("a.en")
    (tmp_path / "hard").hardlink_to("a.en")
    before = tiny.snapshot(tmp_path)
    assert main([*command.split(), "--workdir=~/run"]) == 1
    assert tiny.snapshot(tmp_path) == before


def test_a_link_is_read_by_its_own_suffix_and_written_through(run, tmp_path):
    (tmp_path / "blob").write_bytes(gzip.compress(b"one\ntwo\n"))
    (tmp_path / "real").touch()
    for name, target in {"in.gz": "blob", "out": "real"}.items():
        (tmp_path / name).symlink_to(target)
    flags = [f"--input={tmp_path}/in.gz", f"--output={tmp_path}/out"]
    assert main(["decode", f"--workdir={run}", *flags]) == 0
    assert (tmp_path / "real").read_text().count("\n") == 2


def test_the_input_and_an_earlier_output_survive(run, tmp_path, monkeypatch):
    source, output = tmp_path / "in", tmp_path / "out.gz"
    source.write_text("one\ntwo\n")
    (tmp_path / "link").symlink_to(source)
    command = ["decode", f"--workdir={run}", f"--input={source}"]
    assert main([*command, f"--output={output}"]) == 0
    assert gzip.decompress(output.read_bytes()).count(b"\n") == 2
    before = tiny.snapshot(tmp_path)
    assert main([*command, f"--output={source}"]) == 1
    assert main([*command, f"--output={tmp_path / 'link'}"]) == 1

    def fail_half_way(*_):
        yield ["three"]
        raise UserError("A fault.")

    monkeypatch.setattr("sbnmt_jax.data.readers.reading", fail_half_way)
    assert main([*command, f"--output={output}"]) == 1
    assert tiny.snapshot(tmp_path) == before


def test_an_open_pipe_is_answered_at_once_and_ctrl_c_is_quiet(run):
    """This process has one device, and the test's has four."""
    process = tiny.start("decode.py", f"--workdir={run}")
    for line, expected in zip(
        ["x", *LINES], sbnmt_jax.load(run).translate(["x", *LINES]), strict=True
    ):
        print(line, file=process.stdin, flush=True)
        assert process.stdout.readline() == f"{expected}\n"
    process.send_signal(signal.SIGINT)
    assert not tiny.complaints(tiny.finish(process, 130))


def test_a_reader_that_leaves_early_gets_a_quiet_exit(run, corpus):
    head = subprocess.Popen([sys.executable, "-c", ""], stdin=subprocess.PIPE)
    process = tiny.start(
        "decode.py", f"--workdir={run}", f"--input={corpus}/test.en", stdout=head.stdin
    )
    head.communicate()
    assert not tiny.complaints(tiny.finish(process))


def test_an_export_stands_alone_and_holds_no_code_or_paths(run, corpus, tmp_path, capsys):
    copy, output = shutil.copytree(run, tmp_path / "a moved run"), tmp_path / "model"
    assert main(["export", f"--workdir={copy}", f"--output={output}"]) == 0
    assert main(["export", f"--workdir={copy}", f"--output={output}"]) == 1
    shutil.rmtree(copy)
    stored = tiny.snapshot(output)
    assert {str(name) for name in stored} == {"model.json", "source.model", "weights.safetensors"}
    assert not any(str(corpus).encode() in content for content in stored.values())
    assert sbnmt_jax.load(output).search(LINES, 4) == sbnmt_jax.load(run).search(LINES, 4)

    (output / "weights.safetensors").write_bytes(tiny.weights(run)[:-9])
    with pytest.raises(UserError, match="weights.safetensors is damaged"):
        sbnmt_jax.load(output)
    (output / "model.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match="format 99"):
        sbnmt_jax.load(output)


@pytest.mark.parametrize(
    ("count", "widths"),
    [(3, [64, 128, 256]), (300, [24, 48, 64, 128, 256]), (2000, [16, 24, 32, 48, 64, 128, 256])],
)
def test_closer_widths_are_compiled_only_for_many_sentences(count, widths):
    lengths = np.repeat([10, 20, 30, 40], [count // 2, count // 2, count // 4, count // 4])
    assert narrow_widths(lengths, 512, model_width=512) == widths


def test_a_sentence_that_comes_again_is_searched_once(run, monkeypatch):
    model, searched, search = sbnmt_jax.load(run), [], Searcher.__call__
    lines, ends = ["one two", "three"] * 3, [""] * 5 + ["vier"]
    expected = [
        model.search([line], suffixes=[end])[0] for line, end in zip(lines, ends, strict=True)
    ]
    monkeypatch.setattr(Searcher, "__call__", lambda s, *a: searched.extend(a[0]) or search(s, *a))
    assert model.translate(lines, suffixes=ends) == [each.text for each in expected]
    assert len(searched) == 3


def test_lanes_give_what_one_lane_gives(run):
    blueprint, params = open_model(run)
    blueprint = blueprint.changed(search={"rescore": True})
    two = blueprint.changed(train={"cpu_devices": 8}, search={"batch_size": 32})
    lines = [source for source, _ in tiny.pairs(100, seed=9)]
    assert devices.lanes(two) == 2
    assert Translator(two, params).translate(lines) == Translator(blueprint, params).translate(
        lines
    )


def test_mixed_lengths_need_four_shapes_and_long_outputs_move_to_a_longer_cache(run, monkeypatch):
    """The stand-in search writes a source twice over, if its cache has room for that."""
    shapes, searched = set(), []

    def search(params, sources, search, *, steps, rows):
        shapes.add((sources.tokens.shape, steps, rows))
        lengths = (sources.tokens > 1).sum(1)
        searched.extend(lengths[lengths > 0])
        tokens = np.where(np.arange(steps) < 2 * lengths[:, None], sources.tokens[:, :1], 0)
        scores = np.where(2 * lengths < steps, -1.0, -np.inf)
        return Hypotheses(tokens[:, None], scores[:, None], np.zeros((len(tokens), 1), int))

    monkeypatch.setattr(devices, "sharded", lambda *_, **sizes: partial(search, **sizes))
    blueprint, params = open_model(run)
    blueprint = blueprint.changed(
        data={"max_length": 255}, search={"max_ratio": 2.0, "loop_guard": False}
    )
    lengths = np.random.default_rng(0).integers(1, 256, 3000)
    sentences = [[4 + i] * length for i, length in enumerate(lengths)]
    found = Searcher(blueprint, params)(sentences)
    assert [best.tokens for (best,) in found] == [2 * sentence for sentence in sentences]
    assert len(shapes) == 4
    assert 3000 < len(searched) < 4000
