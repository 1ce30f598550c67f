"""The stages that turn a corpus into a vocabulary and a store of tokens."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator

import numpy as np
from etils import epath

from sbnmt_jax import files, loading
from sbnmt_jax.data import store
from sbnmt_jax.data.tokenizer import Tokenizer, Vocabulary
from sbnmt_jax.errors import UserError
from sbnmt_jax.runs.stage import VOCABULARY, Facts, Run, Settings, Stage

log = logging.getLogger(__name__)

_BLOCK = 10_000


class LearnVocabulary(Stage):
    folder = VOCABULARY

    def upstream(self) -> list[Stage]:
        return []

    def settings(self, run: Run) -> Settings:
        if run.config.init_from:
            return run.settings("init_from")
        return run.settings("vocab") | {"the training data": run.corpus.digest("train")}

    def run(self, run: Run, folder: epath.Path) -> Facts:
        def learn() -> Facts:
            vocabulary = _vocabulary(run)
            vocabulary.save(folder)
            return {"source_size": vocabulary.source.size, "target_size": vocabulary.target.size}

        return run.hosts.leader(learn)


def _vocabulary(run: Run) -> Vocabulary:
    config = run.config.vocab
    if run.config.init_from:
        return loading.open_model(run.config.init_from)[0].vocabulary

    def sample(*sides: int) -> Iterator[str]:
        stride = -(-run.corpus.splits["train"].lines // config.sample)
        pairs = itertools.islice(run.corpus.training_pairs(), 0, None, stride)
        return (pair[side] for pair in pairs for side in sides)

    def tokenizer(given: str, *sides: int) -> Tokenizer:
        if given:
            return Tokenizer.read(files.locate(given))
        return Tokenizer.learn(sample(*sides), config)

    if config.shared:
        both = tokenizer(config.source_model, 0, 1)
        return Vocabulary(both, both)
    return Vocabulary(tokenizer(config.source_model, 0), tokenizer(config.target_model, 1))


class Tokenise(Stage):
    folder = "corpus"

    def upstream(self) -> list[Stage]:
        return [LearnVocabulary()]

    def settings(self, run: Run) -> Settings:
        return run.settings("data.max_length") | {"the training data": run.corpus.digest("train")}

    def run(self, run: Run, folder: epath.Path) -> Facts:
        return run.hosts.leader(lambda: _tokenise(run, folder))


GOLD = Tokenise()  # As the target of a stream: the corpus's own references.


class Sample(Stage):
    """A random share of the tokenised pairs."""

    folder = "sample"

    def upstream(self) -> list[Stage]:
        return [GOLD]

    def settings(self, run: Run) -> Settings:
        return run.settings("seed", "fine_tune.share")

    def run(self, run: Run, folder: epath.Path) -> Facts:
        def sample() -> Facts:
            pairs = len(run.sentences(GOLD, "source"))
            kept = max(1, round(pairs * run.config.fine_tune.share))
            chosen = np.sort(np.random.default_rng(run.config.seed).permutation(pairs)[:kept])
            for side in ("source", "target"):
                sentences = run.sentences(GOLD, side)
                with store.writing(folder, side) as writer:
                    for start in range(0, kept, _BLOCK):
                        writer.extend([sentences[i] for i in chosen[start : start + _BLOCK]])
            return {"kept": kept}

        return run.hosts.leader(sample)


def _tokenise(run: Run, folder: epath.Path) -> Facts:
    limit, pairs = run.config.data.max_length, run.corpus.training_pairs()
    counts = Counter(kept=0, empty=0, too_long=0)
    with store.writing(folder, "source") as sources, store.writing(folder, "target") as targets:
        while block := list(itertools.islice(pairs, _BLOCK)):
            sides = zip(run.vocabulary, zip(*block, strict=True), strict=True)
            encoded = zip(*(tokenizer.encode(lines) for tokenizer, lines in sides), strict=True)
            whole = [(source, target) for source, target in encoded if source and target]
            kept = [(s, t) for s, t in whole if len(s) <= limit and len(t) <= limit]
            counts.update(
                kept=len(kept), empty=len(block) - len(whole), too_long=len(whole) - len(kept)
            )
            sources.extend([source for source, _ in kept])
            targets.extend([target for _, target in kept])
    summary = (
        f"left out {counts['empty']} with an empty side and {counts['too_long']} longer than "
        f"data.max_length={limit} subwords"
    )
    if not counts["kept"]:
        raise UserError(f"No training pair is left: {summary}. Raise data.max_length.")
    log.info("Training pairs: kept %d; %s.", counts["kept"], summary)
    return dict(counts)
