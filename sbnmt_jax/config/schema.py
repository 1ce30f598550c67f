"""Every setting, with its type and default. `docs/configuration.md` says what each does."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

MAX_BEAM, MAX_ALPHA = 256, 10
FROM_CORPUS = -1.0  # As search.max_ratio.

Switch = Literal["auto", True, False]  # With auto, the training corpus decides.
Tokenize = Literal["auto", "13a", "zh", "char", "intl", "none"]


def _within(default: float, low: float, high: float = float("inf")) -> Any:
    return dataclasses.field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class DataConfig:
    source: str = "en"
    target: str = "de"
    path: str = ""
    dataset: str = ""
    tfds_dir: str = ""
    tfds_skip: tuple[str, ...] = ()
    encoding: str = "utf-8"
    extra_tests: tuple[str, ...] = ()
    max_length: int = _within(127, 4, 4095)
    task: Literal["translation", "summarisation"] = "translation"
    joiner: str = ""
    lowercase_scores: bool = False
    tokenize: Tokenize = "auto"
    tokenised_bleu: bool = False


@dataclass(frozen=True)
class VocabConfig:
    size: int = _within(8000, 300)
    shared: bool = True
    kind: Literal["bpe", "unigram", "word"] = "bpe"
    lowercase: bool = False
    coverage: float = _within(0.9999, 0.98, 1)
    sample: int = _within(500_000, 1)
    source_model: str = ""
    target_model: str = ""


@dataclass(frozen=True)
class ModelConfig:
    architecture: Literal["transformer", "lstm", "gru"] = "transformer"
    width: int = _within(512, 2)
    ffn_width: int = _within(2048, 1)
    heads: int = _within(8, 1)
    encoder_layers: int = _within(6, 1)
    decoder_layers: int = _within(6, 1)
    norm: Literal["pre", "post"] = "pre"
    attention: Literal["bilinear", "dot", "scaled_dot", "additive", "none"] = "bilinear"
    bidirectional: bool = True
    fusion: Literal["tanh", "linear", "relu", "gate"] = "tanh"
    fusion_weight: float = _within(0.1, 0)
    dropout: float = _within(0.1, 0, 0.95)
    future_dropout: float = _within(0.0, 0, 0.95)
    dtype: Literal["auto", "float32", "bfloat16", "int8"] = "auto"
    remat: bool = False


@dataclass(frozen=True)
class TrainConfig:
    steps: int = _within(10_000, 1)
    batch_tokens: int = _within(8192, 1)
    microbatch_tokens: int = _within(8192, 1)
    learning_rate: float = _within(1e-3, 0)
    schedule: Literal["linear", "inverse_sqrt"] = "linear"
    warmup: float = _within(0.15, 0, 1)
    beta1: float = _within(0.9, 0, 0.9999)
    beta2: float = _within(0.98, 0, 0.999999)
    epsilon: float = _within(1e-9, 0)
    weight_decay: float = _within(0.05, 0)
    clip_norm: float = _within(1.0, 0)
    loss: Literal["cross_entropy"] = "cross_entropy"
    label_smoothing: float = _within(0.1, 0, 0.95)
    teacher_forcing: float = _within(1.0, 0, 1)
    source_vectors: str = ""
    target_vectors: str = ""
    eval_every: int = _within(1000, 1)
    average: int = _within(5, 1)
    patience: int = _within(0, 0)
    checkpoint_every: int = _within(1000, 1)
    log_every: int = _within(50, 1)
    cpu_devices: int = _within(1, 1, 256)


@dataclass(frozen=True)
class SearchConfig:
    beam_size: int = _within(4, 1, MAX_BEAM)
    length_norm: Literal["gnmt", "mean"] = "gnmt"
    alpha: float = _within(1.0, 0, MAX_ALPHA)
    rescore: bool = False
    pairing: Literal["pair_by_rank"] = "pair_by_rank"
    stop: Literal["outscored", "paper"] = "outscored"
    max_ratio: float = _within(FROM_CORPUS, FROM_CORPUS, 16)
    max_extra: int = _within(10, 1, 4096)
    min_length: int = _within(1, 1, 4096)
    max_length: int = _within(0, 0, 2**30)
    loop_guard: Switch = "auto"
    split_sentences: Switch = "auto"
    copy_symbols: Switch = "auto"
    batch_size: int = _within(0, 0)


@dataclass(frozen=True)
class PseudoConfig:
    beam_size: int = _within(4, 1, MAX_BEAM)
    shard_size: int = _within(20_000, 1)


@dataclass(frozen=True)
class FineTuneConfig:
    share: float = _within(0.1, 1e-9, 1)
    steps_factor: float = _within(0.05, 0)
    rate_factor: float = _within(0.08, 0)
    pseudo_loss: bool = False


Recipe = Literal[
    "two_pass", "six_triples", "fine_tune", "l2r", "r2l", "joint", "distil", "rerank", "abd"
]

# The settings that name a file or a folder of the user's machine.
FILES = ("vocab.source_model", "vocab.target_model", "train.source_vectors", "train.target_vectors")
FOLDERS = ("init_from", "data.path", "data.tfds_dir")

# The settings that take a function of the user's in place of a name.
DECODING_FUNCTIONS = ("model.fusion", "search.pairing", "search.length_norm")
FUNCTIONS = (*DECODING_FUNCTIONS, "train.loss", "recipe")


@dataclass(frozen=True)
class Config:
    seed: int = _within(0, 0, 2**31 - 1)
    recipe: Recipe = "two_pass"
    warm_start: bool = False
    tune: bool = True
    init_from: str = ""
    rerank_size: int = _within(10, 1, MAX_BEAM)
    data: DataConfig = DataConfig()
    vocab: VocabConfig = VocabConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    search: SearchConfig = SearchConfig()
    pseudo: PseudoConfig = PseudoConfig()
    fine_tune: FineTuneConfig = FineTuneConfig()

    @property
    def scoring(self) -> DataConfig:
        """How its outputs are scored: a model that cannot write capitals is not asked for them."""
        lowercase = self.data.lowercase_scores or self.vocab.lowercase
        return dataclasses.replace(self.data, lowercase_scores=lowercase)
