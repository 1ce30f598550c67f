"""Pseudo references as text: shards of `source<TAB>translation`, named by the lines they hold."""

from collections.abc import Iterable

from etils import epath

from sbnmt_jax.data import store, text
from sbnmt_jax.data.tokenizer import Tokenizer
from sbnmt_jax.runtime import files
from sbnmt_jax.runtime.errors import UserError


def write_shard(folder: epath.Path, lines: range, pairs: Iterable[tuple[str, str]]) -> None:
    content = text.encode_lines(map("\t".join, pairs))
    files.write(folder / f"{lines.start:09d}-{lines.stop:09d}.txt", content)


def written(folder: epath.Path) -> int:
    """How many lines the finished shards cover."""
    return max((lines.stop for lines, _ in _shards(folder)), default=0)


def tokenise(
    folder: epath.Path, tokenizer: Tokenizer, gold: store.Sentences, limit: int, or_gold: bool
) -> int:
    """Stores the shards as targets, and counts the empty and runaway ones.

    Those become empty or, with `or_gold`, the reference.
    """
    longest = (2 * gold.lengths() + 10).clip(max=limit)
    done = unusable = 0
    with store.writing(folder, "target") as targets:
        for lines, path in _shards(folder):
            rows = path.read_text("utf-8").split("\n")[:-1]
            if (lines.start, len(lines)) != (done, len(rows)):
                raise UserError(f"The shards do not line up at {path}. Delete it and all after it.")
            encoded = tokenizer.encode([row.partition("\t")[2] for row in rows])
            usable = [ids if len(ids) <= longest[i] else [] for i, ids in enumerate(encoded, done)]
            targets.extend([ids or gold[i] * or_gold for i, ids in enumerate(usable, done)])
            done, unusable = lines.stop, unusable + usable.count([])
    return unusable


def _shards(folder: epath.Path) -> list[tuple[range, epath.Path]]:
    paths = [path for path in files.children(folder) if path.match("[0-9]*-[0-9]*.txt")]
    return [(range(*map(int, path.stem.split("-"))), path) for path in paths]
