"""The manual's commands and programs that need no download, in order and at toy size."""

import contextlib
import gzip
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from sbnmt_jax.cli import main
from sbnmt_jax.config import keys
from sbnmt_jax.data import toy
from sbnmt_jax.serving.server import Server
from sbnmt_jax.serving.service import Service
from tests import forms, served, tiny

PAGES = [tiny.ROOT / "README.md", *sorted((tiny.ROOT / "docs").glob("*.md"))]
FIRST = ["README", "decoding", "runs"]  # Later pages use what these make.
TESTED_ELSEWHERE = ["extending", "pretrained"]  # Their programs have tests of their own.
# These need a download, a cloud, an open port, a file of the reader's own, or hours.
LEFT_OUT = re.compile(
    r"pip |pytest|benchmarks|gs://|0\.0\.0\.0|sbnmt import|workdir=(runs/)?t5|my_fusion"
    r"|config=configs/\w+_(multi30k|ende)\w*\.py(?!.*data\.train)|^gcloud"
)
QUICK = {"serve": ["--port=0"], "compare": ["--beam_sizes=4"]}
SMALL = {key: value for key, value in tiny.SETTINGS.items() if "max_" not in key} | {
    "data.max_length": 23,
    "train.microbatch_tokens": 8192,
    "train.eval_every": 24,
    "train.checkpoint_every": 24,
    "train.average": 1,
    "model.dropout": 0.0,
}


def commands(block):
    lines = re.sub(r"(^|\s)#.*", "", block).replace("\\\n", " ").splitlines()
    return [re.sub(r"steps=\d+", "steps=30", x) for x in lines if x and not LEFT_OUT.search(x)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With the files that the pages ask for. Every config comes out small."""
    run_path = runpy.run_path

    def shrunk(path):
        config = run_path(path)["get_config"]()
        for key, value in SMALL.items():
            keys.put(config, key, value)
        return {"get_config": lambda: config}

    monkeypatch.setattr(runpy, "run_path", shrunk)
    monkeypatch.setattr(toy, "_SIZES", {"train": 300, "dev": 8, "test": 8})
    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs").symlink_to(tiny.ROOT / "configs")
    pairs = toy.splits()["train"]
    table = "".join(f"{source}\t{target}\n" for source, target in pairs)
    french = {
        **forms.sides(pairs, "europarl.fr-en.en", "europarl.fr-en.fr"),
        **forms.sides(pairs[:8], "newstest2014-fren.en", "newstest2014-fren.fr"),
        "memory.tmx": forms.tmx(pairs).replace(b"de-DE", b"fr"),
        "valid.jsonl": forms.jsonl({"en": en, "fr": fr} for en, fr in pairs[:8]),
    }
    forms.write(tmp_path, {"pairs.tsv": table, "mine.tsv": table, **french})
    forms.write(tmp_path / "crawl", {"a.tsv.gz": gzip.compress(table.encode())})
    return tmp_path


@pytest.fixture
def addresses(monkeypatch):
    """`serve` returns at once, and leaves a server on a free port. The last of these is its own."""
    addresses = []

    def start(server, sockets):
        addresses.append(stopping.enter_context(served.in_a_thread(server, sockets[0].dup())).url)

    monkeypatch.setattr(Server, "run", start)
    monkeypatch.setattr(Service, "_compile", lambda _: None)
    with contextlib.ExitStack() as stopping:
        yield addresses


def test_every_command_and_program_runs(folder, addresses, monkeypatch, capfd):
    def in_shell(command):
        return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE).stdout

    def run(command):
        piped, _, last = command.rpartition(" | ")
        program, *words = shlex.split(last)
        if program == "curl":
            own = command.replace("http://127.0.0.1:5000", addresses[-1])
            assert b"translatedText" in in_shell(f"{own} --silent --noproxy '*'")
        elif program in ("sbnmt", "python"):
            words[0] = words[0].removesuffix(".py")
            Path("stdin").write_bytes(in_shell(piped))
            with open("stdin") as stdin:
                monkeypatch.setattr(sys, "stdin", stdin)
                code = main(words + QUICK.get(words[0], []))
            printed = capfd.readouterr()
            assert code == 0, (command, printed.err)
            assert printed.out or not piped
            seen.add(words[0])
            tiny.limit_compiled_programs()
        else:
            in_shell(command)

    seen = set()
    for page in sorted(PAGES, key=lambda page: [*FIRST, page.stem].index(page.stem)):
        for kind, block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
            if kind == "sh":
                list(map(run, commands(block)))
            elif page.stem not in TESTED_ELSEWHERE:
                exec(block, {})
    assert seen == {"train", "decode", "serve", "score", "evaluate", "compare", "export"}


def test_every_link_within_the_manual_has_its_page_and_heading():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [*PAGES, tiny.ROOT / "CHANGELOG.md"]:
        for name, anchor in re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", page.read_text()):
            linked = page.parent / (name or page.name)
            assert linked.exists() and (not anchor or anchor in anchors(linked)), (
                page,
                name,
                anchor,
            )
