"""The classic LSTM encoder-decoder on Multi30k, with one fixed context vector.

Command:  python train.py --config=configs/seq2seq_multi30k.py
Hardware: one GPU or TPU chip
Time:     unmeasured
Score:    unmeasured at this size; docs/results.md has it at laptop size
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("rnmt_multi30k")
    config.model.attention = "none"
    return config
