"""ABD-NMT on Multi30k: a backward draft, and then a forward decoder that reads it.

Command:  python train.py --config=configs/abd_multi30k.py
Hardware: one GPU or TPU chip
Time:     unmeasured
Score:    unmeasured at this size; docs/results.md has it at laptop size
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_multi30k")
    config.recipe = "abd"
    return config
