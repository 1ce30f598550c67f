"""Every setting, with its type and default. `docs/configuration.md` says what each does."""

import dataclasses
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from sbnmt_jax.config.marks import FUNCTION, Binds, Is

MAX_BEAM, MAX_ALPHA = 256, 10
FROM_CORPUS = -1.0  # As search.max_ratio.

Switch = Literal["auto"] | bool  # With auto, the training corpus decides.
Tokenize = Literal["auto", "13a", "zh", "char", "intl", "none"]
Task = Literal["translation", "summarisation"]
Count = Annotated[int, Field(ge=1)]
Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Noise = Annotated[float, Field(ge=0, le=0.95)]
BeamSize = Annotated[int, Field(ge=1, le=MAX_BEAM)]
Seed = Annotated[int, Field(ge=0, le=2**31 - 1)]
Temperature = Annotated[float, Field(ge=0, le=1000)]
TopK = Annotated[int, Field(ge=0, le=2**24)]
TopP = Annotated[float, Field(ge=1e-9, le=1)]
Weight = Annotated[float, Field(ge=0.001, le=1000)]
Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda x: (x,) if x and type(x) is str else x or ())
]
Plain = bool | int | float | str | None
Changes = dict[str, Any]  # Some settings, nested as in a config.


@dataclass(frozen=True)
class DataConfig:
    source: Annotated[str, Is.KEPT] = "en"
    target: Annotated[str, Binds.TRAINING, Is.KEPT] = "de"
    path: Annotated[str, Is.PATH] = ""
    train: Annotated[Names, Is.PATH] = ()
    dev: Annotated[Names, Is.PATH] = ()
    test: Annotated[Names, Is.PATH] = ()
    back_translated: Annotated[Names, Is.PATH] = ()
    weights: tuple[Weight, ...] = ()
    columns: Names = ()
    dataset: str = ""
    tfds_dir: Annotated[str, Is.PATH] = ""
    tfds_skip: tuple[str, ...] = ()
    encoding: str = "utf-8"
    extra_tests: tuple[str, ...] = ()
    max_length: Annotated[int, Field(ge=4, le=4095), Binds.CORPUS, Is.STATE, Is.KEPT] = 127
    task: Annotated[Task, Binds.TRAINING, Is.KEPT] = "translation"
    joiner: Annotated[str, Binds.TRAINING, Is.KEPT] = ""
    lowercase_scores: Annotated[bool, Binds.TRAINING, Is.KEPT] = False
    tokenize: Annotated[Tokenize, Binds.TRAINING, Is.KEPT] = "auto"
    tokenised_bleu: Annotated[bool, Binds.SCORE] = False


@dataclass(frozen=True)
class VocabConfig:
    size: Annotated[int, Field(ge=300), Is.SHAPE] = 8000
    shared: Annotated[bool, Is.SHAPE] = True
    kind: Annotated[Literal["bpe", "unigram", "word"], Is.SHAPE] = "bpe"
    lowercase: Annotated[bool, Is.SHAPE] = False
    coverage: Annotated[float, Field(ge=0.98, le=1)] = 0.9999
    sample: Count = 500_000
    source_model: Annotated[str, Is.FILE] = ""
    target_model: Annotated[str, Is.FILE] = ""
    cut: bool = False


Architecture = Literal["transformer", "lstm", "gru", "conv"]
Attention = Literal["bilinear", "dot", "scaled_dot", "additive", "none"]
Fusion = Literal["tanh", "linear", "relu", "gate", "matrix"]


@dataclass(frozen=True)
class ModelConfig:
    """An architecture takes those that it has a field for."""

    architecture: Annotated[Architecture, FUNCTION, Is.SHAPE] = "transformer"
    width: Annotated[int, Field(ge=2), Is.SHAPE] = 512
    ffn_width: Annotated[Count, Is.SHAPE] = 2048
    heads: Annotated[Count, Is.SHAPE] = 8
    encoder_layers: Annotated[Count, Is.SHAPE] = 6
    decoder_layers: Annotated[Count, Is.SHAPE] = 6
    norm: Annotated[Literal["pre", "post"], Is.SHAPE] = "pre"
    positions: Annotated[Literal["fixed", "learnt", "relative"], Is.SHAPE] = "fixed"
    head_width: Annotated[int, Field(ge=0), Is.SHAPE] = 0
    activation: Annotated[Literal["relu", "gelu", "gelu_tanh", "silu"], Is.SHAPE] = "relu"
    gated: Annotated[bool, Is.SHAPE] = False
    biases: Annotated[bool, Is.SHAPE] = False
    rms_norm: Annotated[bool, Is.SHAPE] = False
    norm_epsilon: Annotated[float, Field(ge=1e-30, le=1), Is.SHAPE] = 1e-6
    scale_words: Annotated[bool, Is.SHAPE] = True
    normalise_words: Annotated[bool, Is.SHAPE] = False
    tied: Annotated[bool, Is.SHAPE] = True
    output_bias: Annotated[bool, Is.SHAPE] = False
    bert_width: Annotated[int, Field(ge=0), Is.SHAPE] = 0
    bert_ffn_width: Annotated[Count, Is.SHAPE] = 3072
    bert_heads: Annotated[Count, Is.SHAPE] = 12
    attention: Annotated[Attention, Is.SHAPE] = "bilinear"
    bidirectional: Annotated[bool, Is.SHAPE] = True
    kernel_size: Annotated[Count, Is.SHAPE] = 3
    max_positions: Annotated[Count, Is.SHAPE] = 128
    fusion: Annotated[Fusion, FUNCTION, Binds.INTERACTION, Is.STATE] = "tanh"
    fusion_weight: Annotated[Amount, Binds.INTERACTION] = 0.1
    dropout: Noise = 0.1
    future_dropout: Annotated[Noise, Binds.INTERACTION] = 0.0
    dtype: Literal["auto", "float32", "bfloat16", "int8", "fastest"] = "auto"
    remat: Annotated[bool, Binds.NOTHING] = False


@dataclass(frozen=True)
class TrainConfig:
    steps: Count = 10_000
    batch_tokens: Annotated[Count, Is.STATE] = 8192
    microbatch_tokens: Annotated[Count, Binds.NOTHING] = 8192
    learning_rate: Amount = 1e-3
    schedule: Annotated[Literal["linear", "inverse_sqrt"], FUNCTION] = "linear"
    warmup: Share = 0.15
    optimizer: Annotated[Literal["adamw"], FUNCTION, Is.STATE] = "adamw"
    beta1: Annotated[float, Field(ge=0, le=0.9999)] = 0.9
    beta2: Annotated[float, Field(ge=0, le=0.999999)] = 0.98
    epsilon: Amount = 1e-9
    weight_decay: Amount = 0.05
    clip_norm: Amount = 1.0
    loss: Annotated[Literal["cross_entropy"], FUNCTION] = "cross_entropy"
    label_smoothing: Noise = 0.1
    frozen: Annotated[Names, Is.STATE] = ()
    teacher_forcing: Share = 1.0
    source_vectors: Annotated[str, Is.FILE, Is.STATE, Is.WHOLE_RUN] = ""
    target_vectors: Annotated[str, Is.FILE, Is.STATE, Is.WHOLE_RUN] = ""
    eval_every: Count = 1000
    average: Count = 5
    patience: Annotated[int, Field(ge=0)] = 0
    checkpoint_every: Annotated[Count, Binds.NOTHING] = 1000
    log_every: Annotated[Count, Binds.NOTHING] = 50
    cpu_devices: Annotated[int, Field(ge=1, le=256), Binds.NOTHING, Is.KEPT, Is.WHOLE_RUN] = 1


@dataclass(frozen=True)
class SearchConfig:
    beam_size: BeamSize = 4
    length_norm: Annotated[Literal["gnmt", "mean"], FUNCTION] = "gnmt"
    alpha: Annotated[float, Field(ge=0, le=MAX_ALPHA)] = 1.0
    rescore: Annotated[bool, Binds.TWO_WAY] = False
    join: Annotated[bool, Binds.TWO_WAY] = False
    mbr: bool = False
    direction: Literal["auto", "l2r", "r2l"] = "auto"
    temperature: Temperature = 0.0
    top_k: TopK = 0
    top_p: TopP = 1.0
    seed: Seed = 0
    pairing: Annotated[Literal["pair_by_rank"], FUNCTION, Binds.TWO_WAY] = "pair_by_rank"
    stop: Literal["outscored", "paper"] = "outscored"
    max_ratio: Annotated[float, Field(ge=FROM_CORPUS, le=16)] = FROM_CORPUS
    max_extra: Annotated[int, Field(ge=1, le=4096)] = 10
    min_length: Annotated[int, Field(ge=1, le=4096)] = 1
    max_length: Annotated[int, Field(ge=0, le=2**30)] = 0
    loop_guard: Switch = "auto"
    split_sentences: Switch = "auto"
    copy_symbols: Switch = "auto"
    batch_size: Annotated[int, Field(ge=0), Binds.NOTHING] = 0


AS_SEARCHED = {"rescore": False, "join": False, "mbr": False}  # The search's own best is chosen.


@dataclass(frozen=True)
class PseudoConfig:
    beam_size: BeamSize = 4
    temperature: Temperature = 0.0
    top_k: TopK = 0
    top_p: TopP = 1.0
    shard_size: Annotated[Count, Binds.NOTHING] = 20_000


@dataclass(frozen=True)
class TeacherConfig:
    recipe: Annotated[
        Literal["joint", "fine_tune", "two_pass", "six_triples"], Binds.INDIRECTLY
    ] = "joint"
    beam_size: BeamSize = 4
    rescore: bool = True


@dataclass(frozen=True)
class FineTuneConfig:
    share: Annotated[float, Field(ge=1e-9, le=1), Binds.SAMPLE | Binds.FINE_TUNING, Is.STATE] = 0.1
    steps_factor: Amount = 0.05
    rate_factor: Amount = 0.08
    pseudo_loss: bool = False


Recipe = Literal[
    "two_pass",
    "six_triples",
    "fine_tune",
    "l2r",
    "r2l",
    "joint",
    "distil",
    "rerank",
    "abd",
    "adapt",
    "meet",
    "student",
]


@dataclass(frozen=True)
class Config:
    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(extra="forbid", allow_inf_nan=False)

    seed: Annotated[Seed, Binds.SAMPLE | Binds.TRAINING, Is.STATE] = 0
    recipe: Annotated[Recipe, FUNCTION, Binds.INDIRECTLY, Is.WHOLE_RUN] = "two_pass"
    warm_start: Annotated[bool, Binds.INDIRECTLY, Is.WHOLE_RUN] = False
    tune: Annotated[bool, Binds.INDIRECTLY, Is.WHOLE_RUN] = True
    init_from: Annotated[str, Binds.TRAINING, Is.PATH, Is.STATE, Is.WHOLE_RUN] = ""
    encoder_from: Annotated[str, Binds.TRAINING, Is.PATH, Is.STATE, Is.WHOLE_RUN] = ""
    train_l2r: Annotated[bool, Binds.INDIRECTLY, Is.WHOLE_RUN] = True
    continue_from: Annotated[str, Binds.INDIRECTLY, Is.PATH, Is.WHOLE_RUN] = ""
    rerank_size: Annotated[BeamSize, Binds.RERANK, Is.WHOLE_RUN] = 10
    data: Annotated[DataConfig, Binds.INDIRECTLY, Is.WHOLE_RUN] = DataConfig()
    vocab: Annotated[VocabConfig, Binds.VOCABULARY, Is.STATE, Is.WHOLE_RUN] = VocabConfig()
    model: Annotated[ModelConfig, Binds.TRAINING] = ModelConfig()
    train: Annotated[TrainConfig, Binds.TRAINING] = TrainConfig()
    search: Annotated[SearchConfig, Binds.TRAINING] = SearchConfig()
    pseudo: Annotated[PseudoConfig, Binds.PSEUDO, Is.WHOLE_RUN] = PseudoConfig()
    teacher: Annotated[TeacherConfig, Binds.TEACHING, Is.WHOLE_RUN] = TeacherConfig()
    fine_tune: Annotated[FineTuneConfig, Binds.FINE_TUNING, Is.WHOLE_RUN] = FineTuneConfig()

    # These three hold only what a user has put in them.
    extra: dict[str, Plain | tuple[Plain, ...]] = field(default_factory=dict, hash=False)
    stages: dict[str, Changes] = field(default_factory=dict, hash=False)
    final_search: Changes = field(default_factory=dict, hash=False)

    @property
    def scoring(self) -> DataConfig:
        """How its outputs are scored: a model that cannot write capitals is not asked for them."""
        lowercase = self.data.lowercase_scores or self.vocab.lowercase
        return dataclasses.replace(self.data, lowercase_scores=lowercase)
