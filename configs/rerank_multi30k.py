"""Rerank-NMT on Multi30k: an L2R and an R2L model judge each other's 10-best lists.

Command:  python train.py --config=configs/rerank_multi30k.py
Hardware: one GPU or TPU chip
Time:     unmeasured
Score:    unmeasured at this size; docs/results.md has it at laptop size
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_multi30k")
    config.recipe = "rerank"
    return config
