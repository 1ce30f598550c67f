"""Corpus scores, each from the library that defines it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import regex
import sacrebleu
from jaxtyping import Float
from sacrebleu.metrics.base import Metric

from sbnmt_jax.config.schema import DataConfig, Tokenize
from sbnmt_jax.data import languages
from sbnmt_jax.data.languages import UNSPACED

Lines = Sequence[str]
Scores = dict[str, Any]

_ROUGES = ["rouge1", "rouge2", "rougeL"]
_BLOCK = 200  # Lines. sacreBLEU holds every n-gram of the references that it is given.
_LETTER = r"[\p{L}\p{M}\p{N}]"
_WORD = regex.compile(rf"{_LETTER}(?:\S*{_LETTER})?")
_ROUGE_WORD = regex.compile(rf"(?V1)[{_LETTER}&&[{UNSPACED}]]|[{_LETTER}--[{UNSPACED}]]+")


class Counts(NamedTuple):
    """What each sentence adds to a corpus score."""

    sentences: Float[np.ndarray, "sentences counts"]
    score: Callable[[Float[np.ndarray, " counts"]], float]

    def of(self, chosen: np.ndarray | slice = slice(None)) -> float:
        return self.score(self.sentences[chosen].sum(0))


def tokenizer_for(language: languages.Language) -> Tokenize:
    """sacreBLEU's own choice for Japanese would need MeCab."""
    return "13a" if language.spaces_words else "zh" if language.is_chinese else "char"


def settled(config: DataConfig, references: Sequence[Lines]) -> DataConfig:
    """With sacreBLEU's tokenizer chosen, by the target's name and the references' script."""
    if config.tokenize != "auto":
        return config
    language = languages.identify(config.target, references[0])
    return dataclasses.replace(config, tokenize=tokenizer_for(language))


def bleu_metric(config: DataConfig) -> sacrebleu.BLEU:
    """Of a config that is `settled`."""
    return sacrebleu.BLEU(config.lowercase_scores, tokenize=config.tokenize, force=True)


def words(lines: Lines, config: DataConfig) -> list[list[str]]:
    """BLEU's tokens without punctuation, which is easy to get right and ends most sentences."""
    tokenise, lowercase = bleu_metric(config).tokenizer, config.lowercase_scores
    return [_WORD.findall(tokenise(line.lower() if lowercase else line)) for line in lines]


def given(references: Sequence[Lines]) -> Iterator[list[str]]:
    """Each sentence's references. A blank one would be matched by an output that is too short."""
    return (list(filter(None, gold)) or [""] for gold in zip(*references, strict=True))


def counts_of(metric: Metric, outputs: Lines, references: Sequence[Lines]) -> Counts:
    """sacreBLEU's statistics, through the methods that its own significance tests use."""
    blocks = []
    for at in range(0, len(outputs), _BLOCK):
        rows = given([reference[at : at + _BLOCK] for reference in references])
        gold: Any = list(itertools.zip_longest(*rows))
        blocks.append(np.array(metric._extract_corpus_statistics(outputs[at : at + _BLOCK], gold)))
    return Counts(
        np.concatenate(blocks), lambda x: metric._compute_score_from_stats(x.tolist()).score
    )


def signature(metric: Metric, references: Sequence[Lines]) -> str:
    """sacreBLEU's, and that the reader has composed the accents, which sacreBLEU does not."""
    sizes = set(map(len, given(references)))
    metric.num_refs = sizes.pop() if len(sizes) == 1 else -1
    found = metric.get_signature()
    found.update("norm", "nfc")
    return str(found)


def bleu(outputs: Lines, references: Sequence[Lines], config: DataConfig) -> Scores:
    metric = bleu_metric(settled(config, references))
    score = counts_of(metric, outputs, references).of()
    return {"bleu": score, "signature": signature(metric, references)}


def chrf(outputs: Lines, references: Sequence[Lines], config: DataConfig) -> Scores:
    metric = sacrebleu.CHRF(lowercase=config.lowercase_scores)
    score = counts_of(metric, outputs, references).of()
    return {"chrf": score, "chrf_signature": signature(metric, references)}


def tokenised_bleu(outputs: Lines, references: Sequence[Lines], config: DataConfig) -> Scores:
    """BLEU as papers of the time gave it. It is not comparable with sacreBLEU's."""
    from sacremoses import MosesTokenizer

    language, lowercase = languages.identify(config.target, references[0]), config.lowercase_scores
    tokenise = functools.partial(MosesTokenizer(language.code or "en").tokenize, return_str=True)
    tokenised = [[tokenise(line) for line in lines] for lines in (outputs, *references)]
    further = "none" if language.spaces_words else tokenizer_for(language)  # Moses finds no words.
    metric = sacrebleu.BLEU(lowercase, tokenize=further, smooth_method="none", force=True)
    method = f"Moses tokenisation, {'uncased' if lowercase else 'cased'}, compounds not split"
    return {
        "tokenised_bleu": counts_of(metric, tokenised[0], tokenised[1:]).of(),
        "tokenised_bleu_method": method + f", then {further}" * (further != "none"),
    }


class _Words:
    """rouge-score's own tokenizer drops every letter outside a-z. This one keeps any script."""

    def __init__(self) -> None:
        from nltk.stem.porter import PorterStemmer

        self._stem = functools.cache(PorterStemmer().stem)

    def tokenize(self, line: str) -> list[str]:
        words = _ROUGE_WORD.findall(line.lower())
        return [self._stem(word) if len(word) > 3 and word.isascii() else word for word in words]


def _rouges(outputs: Lines, references: Sequence[Lines]) -> Float[np.ndarray, "sentences rouges"]:
    """F1 with Porter stemming, against the reference that suits each output best."""
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(_ROUGES, tokenizer=_Words())
    scores = map(scorer.score_multi, given(references), outputs)
    return np.array([[100 * each[kind].fmeasure for kind in _ROUGES] for each in scores])


def rouge(outputs: Lines, references: Sequence[Lines]) -> Scores:
    return dict(zip(_ROUGES, _rouges(outputs, references).mean(0).tolist(), strict=True))


def main_metric(config: DataConfig) -> str:
    """The score by which checkpoints are chosen."""
    return "rougeL" if config.task == "summarisation" else "bleu"


def main_counts(outputs: Lines, references: Sequence[Lines], config: DataConfig) -> Counts:
    if config.task != "summarisation":
        return counts_of(bleu_metric(settled(config, references)), outputs, references)
    each = _rouges(outputs, references)[:, _ROUGES.index("rougeL")]
    return Counts(np.stack([each, np.ones_like(each)], 1), lambda x: float(x[0] / x[1]))


def main_score(outputs: Lines, references: Sequence[Lines], config: DataConfig) -> float:
    return main_counts(outputs, references, config).of()


def report(outputs: Lines, references: Sequence[Lines], config: DataConfig) -> Scores:
    scores = bleu(outputs, references, config) | chrf(outputs, references, config)
    if config.task == "summarisation":
        scores |= rouge(outputs, references)
    if config.tokenised_bleu:
        scores |= tokenised_bleu(outputs, references, config)
    return scores
