"""Corpora as they come: every form gives the same pairs, and a doubtful file gives an error."""

import http.server
import json
import random
import shutil
import threading
from collections import Counter

import pytest
import sacrebleu
from etils import epath

from sbnmt_jax.cli import main
from sbnmt_jax.data import readers
from sbnmt_jax.data.corpus import open_corpus
from sbnmt_jax.data.packing import Rows
from sbnmt_jax.data.store import Sentences
from sbnmt_jax.data.tokenizer import Tokenizer
from sbnmt_jax.runtime.errors import UserError
from tests import forms, tiny

L2R_ONLY = {"recipe": "l2r"}
AWKWARD = [
    ('"Hi," she said.', '"Hallo", sagte sie.'),
    ('"Open', 'Zu"'),
    ("a; b, c | d", "=1+1"),
    ("R&D <b> 1 < 2", "好 😀 \\n"),
    ("NA", "null"),
    ('"Whole."', '""'),
]


def corpus_of(**data):
    return open_corpus(tiny.config("", {f"data.{key}": value for key, value in data.items()}).data)


def pairs_of(corpus, split):
    sides = [(corpus / f"{split}.{side}").read_text("utf-8").splitlines() for side in ("en", "de")]
    return list(zip(*sides, strict=True))


@pytest.mark.parametrize("form", forms.FORMS)
def test_every_form_gives_the_same_pairs(form, tmp_path):
    rng = random.Random(form)
    for trial in range(8):
        pairs = [("Go on.", "Weiter."), *rng.sample([*AWKWARD, *tiny.pairs(6)], 9)]
        folder = tmp_path / str(trial)
        plain = forms.saved("prefix", pairs, folder / "plain")
        found = corpus_of(train=forms.saved(form, pairs, folder), dev=plain)
        assert list(found.training_pairs()) == pairs
        assert found.digest("train") == found.digest("dev")


@pytest.mark.parametrize("form", forms.FORMS)
def test_a_run_takes_its_corpus_in_any_form_for_the_same(form, run, corpus, tmp_path):
    data = {
        f"data.{split}": forms.saved(form, pairs_of(corpus, split), tmp_path / split)
        for split in ("train", "dev", "test")
    }
    data["data.columns"] = "1,2"  # For the bare CSV, whose "one,eins" could be a header.
    assert tiny.train("", shutil.copytree(run, tmp_path / "run"), data) == tiny.results(run)


def test_a_mixture_of_forms_trains_to_the_same_weights(run, corpus, tmp_path):
    pairs = pairs_of(corpus, "train")
    chosen = ["anki", "csv", "jsonl", "parquet", "tmx"]
    entries = [forms.saved(f, pairs[20 * i :][:20], tmp_path / f) for i, f in enumerate(chosen)]
    tiny.train(corpus, tmp_path / "run", L2R_ONLY | {"data.train": ",".join(entries)})
    assert tiny.weights(tmp_path / "run", "l2r") == tiny.weights(run, "l2r")


@pytest.mark.parametrize("form", ["tsv, quoted", "jsonl", "parquet", "tmx", "sgml", "wmt xml"])
def test_every_command_reads_a_form_as_it_reads_lines(form, run, corpus, tmp_path, capsys):
    def printed(source, target, *scored):
        model, output = f"--workdir={run}", run / "sb_test_score/output.txt"
        test = [f"--source={source}", f"--reference={target}", f"--output={tmp_path}/report"]
        for command in [
            ["decode", model, f"--input={source}", "--format=jsonl"],
            ["score", model, f"--source={source}", *scored],
            ["evaluate", f"--hypotheses={output}", f"--reference={target}", "--language=de"],
            ["compare", str(output), *test, "--language=de", "--columns=en,de"],
        ]:
            assert main(command) == 0
        return capsys.readouterr().out

    expected = printed(corpus / "test.en", corpus / "test.de", f"--target={corpus}/test.de")
    target = forms.saved(form, pairs_of(corpus, "test"), tmp_path)
    source = target.replace("ref.de", "src.en")
    assert printed(source, target, *[f"--target={target}"] * (source != target)) == expected


def test_decodes_own_records_can_be_evaluated(run, corpus, tmp_path, capsys):
    flags = [f"--workdir={run}", f"--input={corpus}/test.en", f"--output={tmp_path}/out.jsonl"]
    assert main(["decode", *flags, "--format=jsonl", "--nbest=2"]) == 0
    flags = [f"--hypotheses={tmp_path}/out.jsonl", f"--reference={corpus}/test.de"]
    assert main(["evaluate", *flags, "--format=json"]) == 0
    assert json.loads(capsys.readouterr().out)["chrf"] == tiny.results(run)["test"]["chrf"]


@pytest.mark.parametrize("name", ["news-ref.de.sgm", "news.xml"])
def test_every_reference_of_a_wmt_set_is_used(name, corpus, tmp_path, capsys):
    sources, first = map(list, zip(*tiny.pairs(12), strict=True))
    second, outputs = ([de for _, de in tiny.pairs(12, seed)] for seed in (1, 2))
    files = {
        "news.xml": forms.wmt_xml(sources, first, second),
        "news-src.en.sgm": forms.sgml("srcset", sources),
        "news-ref.de.sgm": forms.sgml("refset", first, second),
        "out": "\n".join(outputs),
    }
    forms.write(tmp_path, files)
    assert corpus_of(path=corpus, test=tmp_path / name).test_set("test") == (
        sources,
        [first, second],
    )
    flags = [f"--hypotheses={tmp_path}/out", f"--reference={tmp_path / name}", "--format=json"]
    assert main(["evaluate", *flags]) == 0
    expected = sacrebleu.corpus_chrf(outputs, [first, second]).score
    assert json.loads(capsys.readouterr().out)["chrf"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "content", "columns", "expected"),
    [
        ("c.tsv", "7\tHi.\t8\tHallo.\n", "2,4", ("Hi.", "Hallo.")),
        ("c.tsv", "Hallo.\tHi.\n", "2,1", ("Hi.", "Hallo.")),
        ("c.tsv", '"Hi."\t"Hallo."\n', "", ('"Hi."', '"Hallo."')),
        ("c.tsv", 'en\tde\n"Hi."\t"Hallo."\n', "", ('"Hi."', '"Hallo."')),
        ("c.tsv", 'en\tde\n"Hi, you."\tHallo.\n', "", ("Hi, you.", "Hallo.")),
        ("c.tsv", "Yes, English, German\tJa\n", "", ("Yes, English, German", "Ja")),
        ("c.csv", "q,de,a\nHi.,x,Hallo.\n", "Q,a", ("Hi.", "Hallo.")),
        ("c.csv", "en,de,de\nHi.,x,Hallo.\n", "1,3", ("Hi.", "Hallo.")),
        ("c.csv", "en,de\nHi.,Hallo.\n", "2,1", ("Hi.", "Hallo.")),
        ("c.tsv", "7\tsieben\n8\tacht\n", "", ("7", "sieben")),
        ("c.csv", "en,de\nHi.,Hallo.\n", "q,a", ("Hi.", "Hallo.")),
        ("c.csv", "sep=;\nEnglish (US); Deutsch\nHi.; Hallo.;;\n", "", ("Hi.", "Hallo.")),
        ("c.csv", "Hi, you.;Hallo.\nNo.;Nein.\n", "", ("Hi, you.", "Hallo.")),
        ("c.jsonl", '{"en": 7, "de": null, "a": "x"}\n', "", ("7", "")),
        ("c.jsonl", '{"q": {"text": "Hi."}, "a": {"text": "Hallo."}}', "q,a", ("Hi.", "Hallo.")),
        ("c.tmx", forms.tmx([("Hi.", "Hallo.")]), "de-DE,EN-US", ("Hallo.", "Hi.")),
    ],
)
def test_the_columns_are_found(name, content, columns, expected, tmp_path):
    wanted = readers.Wanted(readers.Text.PAIR, "en", "de", tuple(filter(None, columns.split(","))))
    path = forms.write(tmp_path, {name: content}) / name
    assert next(readers.pairs([str(path)], wanted)) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", 'id,text\n1,"Hi, you."\n2,No.\n'),
        ("c.csv", 'EN\n"Hi, you."\nNo.\n'),
        ("c.tsv", "Hi, you.\nNo.\n"),
        ("c.jsonl", '{"id": 1, "text": "Hi, you."}\n{"id": 2, "text": "No."}'),
        ("c.xml", forms.wmt_xml(["Hi, you.", "No."])),
    ],
)
def test_a_file_to_decode_needs_no_target(name, content, tmp_path):
    path = forms.write(tmp_path, {name: content}) / name
    (block,) = readers.reading(
        str(path), readers.Wanted(readers.Text.SOURCE, "en", "de", ("q", "a"))
    )
    assert block[:2] == ["Hi, you.", "No."]


UNIT = '<tu><tuv lang="en"><seg>{}</seg></tuv><tuv lang="{}"><seg>x</seg></tuv></tu>'


@pytest.mark.parametrize(
    ("name", "content", "hints"),
    [
        ("c.tsv", "a\tb\n\nc\n", ["line 3", "1 column"]),
        ("c.txt", "a\nb\n", ["line 1", "NAME.en"]),
        ("c.tsv", "7\tHi.\t8\tHallo.\n9\tNo.\t10\tNein.\n", ["2 (Hi.)", "data.columns"]),
        ("c.tsv", "fr\tes\na\tb\n", ["1 (fr), 2 (es)"]),
        ("c.csv", "ID;FR;EN\n1;a;b\n", ["1 (ID), 2 (FR), 3 (EN)"]),
        ("c.csv", "en-US,en-GB,de\na,b,c\n", ["1 (en-US), 2 (en-GB)"]),
        ("c.csv", "q,a,b\nx,y,z\n", ["1 (q), 2 (a), 3 (b)"]),
        ("c.csv", 'en,de\n"a\nb",c\nd, e,f\n', ["line 4", "3 column"]),
        ("c.csv", 'en,de\na,b\n"c,d\ne,f\n', ["line 3", "quotes"]),
        ("c.csv", "question,answer\nIs it?,It is.\n", ["1 (question), 2 (answer)"]),
        ("c.tsv", "text_a\ttext_b\nx\ty\n", ["1 (text_a), 2 (text_b)"]),
        ("c.tsv", "id\ttext\n1\ty\n", ["1 (id), 2 (text)"]),
        ("c.csv", "en,de\n", ["is empty"]),
        ("c.csv", "en,de\na,fünf\n".encode("latin-1"), ["line 2", "data.encoding"]),
        ("c.jsonl", '{"en": "a", "de": "b"}\n{"en": "a", \n', ["line 2", "JSON"]),
        ("c.jsonl", '{"en": "a", "de": "b"}\n{"en": "a"}\n', ["line 2", "1 (en)"]),
        ("c.jsonl", '{"en": "a", "de": ["b"]}\n', ["line 1", "not text"]),
        ("c.jsonl", '{"en": "a", "de": "\\ud800"}\n', ["line 1", "not text"]),
        ("c.json", '[{"en": "a", "de": "b"}]', ["line 1", "jq"]),
        ("c.parquet", "not one", ["Parquet"]),
        ("c.parquet", forms.parquet([{"en": "a", "fr": "b"}]), ["1 (en), 2 (fr)"]),
        ("c.tmx", f"<tmx>\n{UNIT.format('a & b', 'de')}</tmx>", ["line 2", "broken XML"]),
        ("c.tmx", f"<tmx>{UNIT.format('a', 'fr')}</tmx>", ["languages are: en, fr"]),
        ("c.tmx.gz", b"\x1f\x8b", ["gzip"]),
        ("c.xml", "<html/>", ["neither TMX"]),
        ("c-src.en.sgm", "<seg>a</seg>", ["c.de"]),
        ("c.en", "a\n", ["c.de"]),
        ("c.zip", "PK", ["Unpack"]),
    ],
)
def test_a_doubtful_file_is_refused(name, content, hints, tmp_path):
    with pytest.raises(UserError) as refusal:
        corpus_of(train=forms.write(tmp_path, {name: content}) / name)
    assert all(hint in str(refusal.value) for hint in [name, *hints]), refusal.value


def test_a_segment_that_is_not_closed_is_named(tmp_path):
    forms.write(tmp_path, {"c.sgm": "<doc>\n<seg>a\n<seg>b</seg>"})
    with pytest.raises(UserError, match="c.sgm, line 2"):
        readers.reading(str(tmp_path / "c.sgm"), readers.Wanted(readers.Text.SOURCE))


def test_nothing_that_a_tmx_file_names_is_fetched(tmp_path):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    (tmp_path / "secret").write_text("hidden")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for place in (url, f"file://{tmp_path}/secret"):
            head = f'<!DOCTYPE tmx SYSTEM "{url}/tmx.dtd" [<!ENTITY e SYSTEM "{place}">]>'
            (tmp_path / "c.tmx").write_text(f"{head}<tmx>{UNIT.format('&e;', 'de')}</tmx>")
            with pytest.raises(UserError, match="entity &e; is not expanded"):
                corpus_of(train=tmp_path / "c.tmx")
        server.shutdown()
    assert not asked


def test_a_folder_has_valid_as_dev_and_names_what_is_not_read(corpus, tmp_path, caplog):
    pairs = tiny.pairs(5)
    files = {"train.csv": forms.table(pairs), "README": "", "LICENSE.md": ""}
    for stem in ("valid", "test2016", "train2"):
        files |= forms.sides(pairs, f"{stem}.en", f"{stem}.de")
    found = corpus_of(path=forms.write(tmp_path, files))
    assert (found.test_names, found.held_out) == (["dev"], set())
    assert ": test2016.de, test2016.en, train2.de, train2.en." in caplog.text


def test_a_glob_for_training_passes_over_dev_and_test(corpus, caplog):
    found = corpus_of(train=f"{corpus}/*", dev=corpus / "dev", test=corpus / "test.de")
    assert list(found.training_pairs()) == pairs_of(corpus, "train")
    assert "dev.de, dev.en, test.de, test.en" in caplog.text


@pytest.mark.parametrize(
    ("data", "hint"),
    [
        ({"train": "{}"}, "is a folder"),
        ({"train": "{}/trian"}, "It holds: dev.de"),
        ({"train": "{}/*.tsv"}, "It holds: dev.de"),
        ({"path": "{}/train.en"}, "as data.train"),
        ({"path": "{}", "weights": "1,2"}, "needs 1"),
        ({"path": "{}", "weights": "0"}, "data.weights must be at least"),
    ],
)
def test_a_wrong_name_says_what_is_there(data, hint, corpus):
    with pytest.raises(UserError, match=hint):
        corpus_of(**{key: value.format(corpus) for key, value in data.items()})


def test_weights_repeat_a_corpus_and_back_translations_are_tagged(tmp_path):
    parts = [[(f"{word} {i}", "eins") for i in range(10)] for word in ("one", "two", "three")]
    a, b, c = (forms.saved("anki", pairs, tmp_path / str(i)) for i, pairs in enumerate(parts))
    data = {"data.train": f"{a},{b}", "data.back_translated": c, "data.weights": "1,1.25,0.5"}
    run, changes = tmp_path / "run", data | L2R_ONLY
    tiny.prepare("", run, changes)

    sources = Sentences.open(epath.Path(run / "corpus"), "source")
    tokenizer = Tokenizer.read(epath.Path(run / "vocabulary/source.model"))
    epoch = [sources[i] for i in Rows.open(epath.Path(run / "l2r")).members]
    found = Counter((tokenizer.decode(x).split()[0], x[0] == tokenizer.special.tag) for x in epoch)
    # Two are held out, and none of those is back-translated.
    assert found == {("one", False): 9 * 2, ("two", False): 9 * 5 // 2, ("three", True): 10}
    assert str(tmp_path) not in (run / "l2r/model/model.json").read_text()
    with pytest.raises(UserError, match="weight and tag was"):
        tiny.train("", run, changes | {"data.weights": "1,1,1"})
