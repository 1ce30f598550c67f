"""The right-to-left Transformer on Multi30k English-German.

Command:  python train.py --config=configs/r2l_multi30k.py
Hardware: one GPU or TPU chip
Time:     unmeasured
Score:    unmeasured at this size; docs/results.md has it at laptop size
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_multi30k")
    config.recipe = "r2l"
    return config
