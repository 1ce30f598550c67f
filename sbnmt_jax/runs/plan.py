"""What a run has yet to do, and the disk that it needs."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import numpy as np
from etils import epath
from jaxtyping import PyTree
from tabulate import tabulate

from sbnmt_jax.config import Config
from sbnmt_jax.data import packing, store
from sbnmt_jax.models.interface import declared
from sbnmt_jax.models.names import SYSTEMS
from sbnmt_jax.runs import binding
from sbnmt_jax.runs.given import Given
from sbnmt_jax.runs.prepare import GOLD, LearnVocabulary, Sample
from sbnmt_jax.runs.pseudo import Translations
from sbnmt_jax.runs.rerank import Rerank
from sbnmt_jax.runs.stage import Run, Stage
from sbnmt_jax.runs.train import Train
from sbnmt_jax.runtime import files
from sbnmt_jax.storage import opening
from sbnmt_jax.training.optimizer import optimizer

_TOKEN, _OFFSET = 4, 8  # Bytes in the token store.

States = dict[Stage, str]  # In their order, each with what is to happen to it.
FINISHED, TO_COPY = "finished", "to copy"


def states_of(stages: list[Stage], run: Run, others: Sequence[epath.Path]) -> States:
    def state(stage: Stage) -> str:
        if binding.is_bound(stage, run.workdir):
            return FINISHED if binding.is_finished(stage, run.workdir) else "begun"
        if binding.copyable(stage, run, others):
            return TO_COPY
        origin = run.origins.get(stage.folder)
        return f"from step {origin['step']:,}" if origin else "to do"

    return {stage: state(stage) for stage in stages}


class Sizes(NamedTuple):
    """Of the data. Before it is read, only the config's vocabulary is known."""

    target_vocab: int
    source_vocab: int | None
    tokenizers: int = 0  # Bytes, as is `text`.
    text: int = 0
    pairs: int = 0
    source_tokens: int = 0
    target_tokens: int = 0

    @classmethod
    def before(cls, config: Config) -> Self:
        return cls(config.vocab.size, None if config.vocab.shared else config.vocab.size)

    @classmethod
    def of(cls, run: Run) -> Self:
        vocabulary, sides = run.vocabulary, [run.sentences(GOLD, s) for s in ("source", "target")]
        pairs = len(sides[0])
        sample = range(0, pairs, -(-pairs // 200))
        lines = [
            t.decode(side[i]) for t, side in zip(vocabulary, sides, strict=True) for i in sample
        ]
        return cls(
            vocabulary.target.size,
            None if vocabulary.shared else vocabulary.source.size,
            sum(map(len, vocabulary.contents().values())),
            len("\n".join(lines).encode()) * pairs // len(sample),
            pairs,
            *(len(side.tokens) for side in sides),
        )


class Disk(NamedTuple):
    """In bytes."""

    kept: float = 0  # Once the stage is finished.
    passing: float = 0  # The most that it has beyond that, while it runs.
    cached: float = 0  # On each host, if the workdir is in a bucket.


def disk(stage: Stage, config: Config, sizes: Sizes) -> Disk:
    share = _share(stage, config)
    targets = share * (_TOKEN * sizes.target_tokens + _OFFSET * sizes.pairs)
    both = targets + share * (_TOKEN * sizes.source_tokens + _OFFSET * sizes.pairs)
    match stage:
        case LearnVocabulary():
            return Disk(sizes.tokenizers)
        case _ if stage in (GOLD, Sample()):
            return Disk(both, cached=both)
        case Translations():
            return Disk(share * sizes.text + targets, cached=targets)
        case Rerank():
            return Disk(2 * _model_bytes(stage.forward, config, sizes)[0] + sizes.tokenizers)
        case Given():
            return Disk(_model_bytes(stage, config, sizes)[0] + sizes.tokenizers)
        case Train():
            weights, state = _model_bytes(stage, config, sizes)
            train = stage.training(config)
            saves = -(-train.steps // min(train.eval_every, train.checkpoint_every))
            scores = -(-train.steps // train.eval_every) + bool(config.init_from)
            snapshots = weights * min(scores, train.average + 1)
            rows = _TOKEN * len(stage.variants) * share * sizes.pairs
            # A third checkpoint is written before the first goes, and the model after the last.
            most = snapshots + max(min(saves, 3) * state, min(saves, 2) * state + weights)
            kept = weights + state
            return Disk(kept + rows + sizes.tokenizers, most - kept, rows)
    return Disk()


def peak(disks: Sequence[Disk]) -> float:
    kept = np.cumsum([each.kept for each in disks])
    return float(max(kept + [each.passing for each in disks], default=0))


def disks_of(states: States, config: Config, sizes: Sizes) -> list[Disk]:
    disks = {stage: disk(stage, config, sizes) for stage in states}
    return [own._replace(passing=0) if states[s] == TO_COPY else own for s, own in disks.items()]


def shortage(workdir: epath.Path, states: States, config: Config, sizes: Sizes) -> str:
    """Why the unfinished stages do not fit on the disk; "" if they do."""
    stages = {stage: state for stage, state in states.items() if state != FINISHED}
    disks = disks_of(stages, config, sizes)
    if files.is_remote(workdir):
        folder, remedy = files.cache_folder("stores"), "set SBNMT_CACHE to a larger disk"
        trained = [stage for stage in stages if isinstance(stage, Train)]
        in_transit = max((_model_bytes(stage, config, sizes)[1] for stage in trained), default=0)
        needed = in_transit + max(0, sum(each.cached for each in disks) - files.size(folder))
    else:
        folder, remedy = workdir, "lower train.average, or give another --workdir"
        needed = peak(disks) - sum(files.size(workdir / stage.folder) for stage in stages)
    if needed <= (free := files.free_bytes(folder)):
        return ""
    return (
        f"This run needs {in_words(needed)} more on the disk of {folder}, which has "
        f"{in_words(free)} free. Free some space, {remedy}."
    )


def table(states: States, config: Config, sizes: Sizes, epoch_tokens: int | None = None) -> str:
    """Each stage with its state, and the whole run's peak."""
    rows, disks = [], disks_of(states, config, sizes)
    for (stage, state), own in zip(states.items(), disks, strict=True):
        steps = epochs = ""
        if isinstance(stage, Train):
            train = stage.training(config)
            steps = f"{train.steps:,}"
            if epoch_tokens:
                tokens = epoch_tokens * len(stage.variants) * _share(stage, config)
                tokens /= 2 if SYSTEMS[stage.system].halves else 1
                epochs = f"{train.steps * train.batch_tokens / tokens:,.1f}"
        figures = [in_words(x) if x else "" for x in (own.kept, own.kept + own.passing)]
        rows.append([stage.folder, state, steps, epochs, *figures])
    heading = ["Stage", "State", "Steps", "Epochs", "Keeps", "At its peak"]
    lines = tabulate(rows, heading, disable_numparse=True, colalign=["left"] * 2 + ["right"] * 4)
    total = sum(each.kept for each in disks)
    return f"{lines}\nDisk: {in_words(peak(disks))} at the peak, and {in_words(total)} at the end."


def epoch_tokens(run: Run) -> int:
    """The target positions of one pass over the references, with padding."""
    source, target = (run.sentences(GOLD, side).lengths() + 1 for side in ("source", "target"))
    repeats = store.repeats(run.workdir / GOLD.folder, len(source))
    rows = packing.pack_repeated(source, target, repeats, np.random.default_rng(0))
    return (len(rows.starts) - 1) * int(rows.size[1])


def _share(stage: Stage, config: Config) -> float:
    """Of the corpus, that it reads."""
    return config.fine_tune.share if getattr(stage, "corpus", stage) == Sample() else 1


def _model_bytes(stage: Stage, config: Config, sizes: Sizes) -> tuple[int, int]:
    """Of its weights, and of a checkpoint."""

    def size(tree: PyTree) -> int:
        return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))

    if isinstance(stage, Given):
        stage = Train("", (), system=opening.describe_model(config.init_from)[1].system.name)
    if not isinstance(stage, Train):
        return 0, 0
    params = declared(stage.module(config, sizes.target_vocab, sizes.source_vocab))["params"]
    own = stage.config(config)
    state = jax.eval_shape(optimizer(own.train, own.extra).init, params)
    return size(params), size(params) + size(state)


def in_words(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
