"""RNMT on Multi30k: a left-to-right LSTM with attention.

Command:  python train.py --config=configs/rnmt_multi30k.py
Hardware: one GPU or TPU chip
Time:     unmeasured
Score:    unmeasured at this size; docs/results.md has it at laptop size
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_rnmt_multi30k")
    config.recipe = "l2r"
    return config
