"""The fine-tuning strategy on Multi30k: both streams apart, then SB on a tenth of the data.

Command:  python train.py --config=configs/sb_finetune_multi30k.py
Hardware: one GPU or TPU chip
Time:     unmeasured
Score:    unmeasured at this size; docs/results.md has it at laptop size
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_multi30k")
    config.recipe = "fine_tune"
    return config
