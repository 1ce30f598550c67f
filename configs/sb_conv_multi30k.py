"""ConvS2S made bidirectional, on Multi30k English-German: the two-pass recipe.

Command:  python train.py --config=configs/sb_conv_multi30k.py
Hardware: one GPU or TPU chip
Time:     unmeasured
Score:    unmeasured at this size; docs/results.md has it at laptop size
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_multi30k")
    config.model.update(architecture="conv", max_positions=64)
    return config
