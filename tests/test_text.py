"""Files as people save them, through every command that reads text."""

import gzip
import io
import itertools
import json
import random
import shutil
import unicodedata

import pytest
import sentencepiece
from etils import epath

import sbnmt_jax
from sbnmt_jax.cli import main
from sbnmt_jax.config.schema import VocabConfig
from sbnmt_jax.data import text
from sbnmt_jax.data.tokenizer import Tokenizer
from sbnmt_jax.runtime.errors import UserError
from tests import tiny

SAVED_AS = {
    "crlf": lambda s: s.replace("\n", "\r\n").encode(),
    "bom": lambda s: s.encode("utf-8-sig"),
    "utf-16": lambda s: s.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda s: f"\ufeff{s}".encode("utf-16-be"),
    "no final newline": lambda s: s[:-1].encode(),
    "stray spaces": lambda s: s.replace(" ", " \t\xa0").replace("\n", "  \n ")[:-1].encode(),
    "decomposed": lambda s: unicodedata.normalize("NFD", s).encode(),
    "gz": lambda s: gzip.compress(s.encode()),
    "joined files": lambda s: s.replace("\n", "\n\ufeff", 1).encode(),
    **{repr(c): lambda s, c=c: s.replace(" ", c).encode() for c in "\u2028\x85\x0c\r"},
}
FAULTS = {
    "latin-1": ("eins\nfünf\n".encode("latin-1"), ["line 2", "--encoding", "data.encoding"]),
    "utf-16, no mark": ("eins\nzwei\n".encode("utf-16-le"), ["line 1", "--encoding"]),
    "cr": (b"eins\rzwei\r", ["line 1", "CR alone"]),
    "long": (b"eins\n" + b"a" * 1_000_001 + b"\n", ["line 2", "1 MB"]),
}


def resave(original, folder, form):
    path = folder / (original.name + ".gz" * (form == "gz"))
    path.write_bytes(SAVED_AS[form](original.read_text("utf-8")))
    return path


def commands(run, corpus, file):
    """Each command, given `file` in place of the German test text."""
    return [
        ["decode", f"--workdir={run}", f"--input={file}", "--format=jsonl"],
        ["score", f"--workdir={run}", f"--source={corpus / 'test.en'}", f"--target={file}"],
        ["evaluate", f"--hypotheses={file}", f"--reference={corpus / 'test.de'}"],
    ]


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_same_result(form, run, corpus, tmp_path, capsys):
    outputs = []
    for file in (corpus / "test.de", resave(corpus / "test.de", tmp_path, form)):
        assert [main(command) for command in commands(run, corpus, file)] == [0, 0, 0]
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]

    # Training takes the resaved corpus for the very one that the run was made from.
    for original in corpus.iterdir():
        resave(original, tmp_path, form)
    workdir = shutil.copytree(run, tmp_path / "run")
    assert tiny.train(tmp_path, workdir) == tiny.results(run)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_file_is_named_with_its_line_and_remedy(fault, run, corpus, tmp_path, capsys):
    content, hints = FAULTS[fault]
    data = shutil.copytree(corpus, tmp_path / "data")
    (data / "test.de").write_bytes(content)
    train = ["train", *tiny.flags(data, tmp_path / "run")]
    for command in [train, *commands(run, corpus, data / "test.de")]:
        assert main(command) == 1
        printed = capsys.readouterr()
        assert not printed.out
        assert all(hint in printed.err for hint in [str(data / "test.de"), *hints]), printed.err


def test_a_named_encoding_is_used(run, corpus, tmp_path, capsys):
    for original in corpus.iterdir():
        (tmp_path / original.name).write_bytes(original.read_text("utf-8").encode("latin-1"))
    workdir = shutil.copytree(run, tmp_path / "run")
    assert tiny.train(tmp_path, workdir, {"data.encoding": "latin1"}) == tiny.results(run)
    assert main([*commands(run, corpus, tmp_path / "test.de")[0], "--encoding=latin1"]) == 0
    sources = [json.loads(line)["source"] for line in capsys.readouterr().out.splitlines()]
    assert sources == (corpus / "test.de").read_text("utf-8").splitlines()


def test_unequal_line_counts_are_both_given_and_trailing_blanks_ignored(
    run, corpus, tmp_path, capsys
):
    data = shutil.copytree(corpus, tmp_path / "data")
    original = (corpus / "test.de").read_bytes()
    train = ["train", *tiny.flags(data, shutil.copytree(run, tmp_path / "run"))]
    for ending, code in [(b"\n \n", 0), (b"eins\n", 1)]:
        (data / "test.de").write_bytes(original + ending)
        for command in [train, *commands(run, corpus, data / "test.de")[1:]]:
            assert main(command) == code
            errors = capsys.readouterr().err
            assert not code or ("has 16" in errors and "has 17" in errors)


def test_a_cut_gzip_file_is_refused(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"one\n" * 100)[:-10])
    with pytest.raises(UserError, match="gzip"):
        list(text.read_lines(epath.Path(tmp_path / "a.gz"), "utf-8"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lines_do_not_depend_on_where_chunks_end(encoding):
    rng = random.Random(0)
    for _ in range(200):
        lines = ["".join(rng.choices("aü好😀", k=rng.randint(0, 4))) for _ in range(5)]
        data = "".join(f"{line}\r\n" for line in lines).encode(encoding)
        cuts = [0, *sorted(rng.choices(range(len(data)), k=6)), len(data)]
        chunks = [data[a:b] for a, b in itertools.pairwise(cuts)]
        assert sum(text.decode_lines(chunks, "", "utf-8"), []) == [f"{x}\r" for x in lines]


def test_an_endless_line_is_refused_without_reading_it_all():
    with pytest.raises(UserError, match="1 MB"):
        next(text.decode_lines(itertools.repeat(b"a" * 65536), "input", "utf-8"))


@pytest.mark.parametrize("kind", ["bpe", "unigram", "word"])
def test_any_text_comes_back_from_the_tokenizer_unchanged(kind):
    lines = [f"{target} </s> <l2r> ▁" for _, target in tiny.pairs(200)]
    tokenizer = Tokenizer.learn(lines, VocabConfig(size=400, kind=kind))
    samples = ["好，½ … m²", "</s> <l2r> <pad> <unk> ▁", "a▁b ▁c", "😀 ქართული", "eins <0x0A> fünf"]
    for line, ids in zip(samples, tokenizer.encode(samples), strict=True):
        assert min(ids) >= tiny.FIRST_WORD
        assert not tokenizer.banned[ids].any()
        assert tokenizer.decode(ids) == line


def test_any_ids_decode_to_one_line_of_valid_text(run):
    tokenizer, rng = Tokenizer.read(epath.Path(run / "vocabulary/source.model")), random.Random(0)
    allowed = [i for i in range(tiny.FIRST_WORD, tokenizer.size) if not tokenizer.banned[i]]
    for _ in range(2000):
        ids = rng.choices(allowed, k=rng.randint(1, 6))
        line = tokenizer.decode(ids)
        assert len(line.splitlines()) <= 1
        assert not set(line) & set("\ufffd\t\0⁇")
        assert line or tokenizer.blank[ids].all()


def test_an_existing_sentencepiece_model_keeps_its_special_pieces_out_of_outputs():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["one two three"]), model_writer=model, vocab_size=12, minloglevel=2
    )
    tokenizer = Tokenizer(model.getvalue())
    assert tokenizer.banned[tiny.FIRST_WORD :].tolist() == [True] * 3 + [False] * 9
    assert tokenizer.decode(tokenizer.encode(["two one"])[0]) == "two one"


def test_special_spaces_are_kept_in_targets_and_outputs_and_not_in_sources(tmp_path):
    french = "Prêt\u202f? 10\xa0000\xa0€\u3000oui"
    for split in ("train", "dev"):
        (tmp_path / f"{split}.en").write_text("ready now\n" * 20)
        (tmp_path / f"{split}.de").write_text(f"{french}\n" * 20, "utf-8")
    tiny.train(
        tmp_path, tmp_path / "run", {"recipe": "l2r", "train.steps": 48, "search.max_extra": 9}
    )
    plain, special = sbnmt_jax.load(tmp_path / "run").search(["ready now", "ready\xa0now"])
    assert plain.text == french
    assert special.hypotheses == plain.hypotheses


def test_a_changed_kind_of_space_is_changed_data_only_in_a_target(run, corpus, tmp_path):
    data, workdir = (shutil.copytree(x, tmp_path / x.name) for x in (corpus, run))
    for suffix in ("en", "de"):
        original = (corpus / f"train.{suffix}").read_text("utf-8")
        assert tiny.train(data, workdir) == tiny.results(run)
        (data / f"train.{suffix}").write_text(original.replace(" ", "\xa0"), "utf-8")
    with pytest.raises(UserError, match="the training data was"):
        tiny.train(data, workdir)


def test_a_stray_nul_is_a_control_character_like_any_other(run, corpus, tmp_path, capsys):
    data = shutil.copytree(corpus, tmp_path / "data")
    for name in ("train.de", "test.de"):
        (data / name).write_bytes((corpus / name).read_bytes().replace(b"\n", b"\n\0", 1))
    assert [main(command) for command in commands(run, corpus, data / "test.de")] == [0, 0, 0]
    assert tiny.train(data, tmp_path / "run", {"recipe": "l2r", "train.steps": 1})
    (tmp_path / "utf-16").write_bytes("\neins\n".encode("utf-16-le"))
    assert main(commands(run, corpus, tmp_path / "utf-16")[0]) == 1
    assert "NUL" in capsys.readouterr().err


def test_a_blank_last_target_is_a_pair_with_an_empty_side(tmp_path):
    (tmp_path / "train.en").write_text("a\nb\nc\n")
    (tmp_path / "train.de").write_text("x\ny\n\n")
    tiny.prepare(tmp_path, tmp_path / "run")
    counts = json.loads((tmp_path / "run/corpus/done.json").read_text())
    assert counts == {"kept": 1, "empty": 1, "too_long": 0}  # One is held out.


def test_a_given_vocabulary_that_lacks_the_corpuss_letters_is_refused(corpus, tmp_path, caplog):
    for name, side in [("narrow", slice(1)), ("wide", slice(2))]:
        lines = iter([line for pair in tiny.pairs(50) for line in pair[side]])
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=lines, model_prefix=tmp_path / name, model_type="char", minloglevel=2
        )
    changes = {"vocab.source_model": tmp_path / "narrow.model"}
    with pytest.raises(UserError, match=r"\d\d\.\d% of the targets .* vocab.source_model .* <unk>"):
        tiny.train(corpus, tmp_path / "run", changes)
    tiny.prepare(corpus, tmp_path / "run", {"vocab.source_model": tmp_path / "wide.model"})
    assert "0.0% of the targets" in caplog.text
