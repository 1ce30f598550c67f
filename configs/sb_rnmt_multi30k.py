"""BI-RNMT on Multi30k: the two-pass recipe with an LSTM and attention.

Command:  python train.py --config=configs/sb_rnmt_multi30k.py
Hardware: one GPU or TPU chip
Time:     unmeasured
Score:    unmeasured at this size; docs/results.md has it at laptop size
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_multi30k")
    config.model.update(architecture="lstm", encoder_layers=2, decoder_layers=2)
    return config
