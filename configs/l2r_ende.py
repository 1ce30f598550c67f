"""The paper's left-to-right baseline for WMT14 English-German.

Command:  python train.py --config=configs/l2r_ende.py
Hardware: a Cloud TPU or GPUs; docs/cloud-tpu.md has the steps
Time:     unmeasured
Score:    unmeasured (the paper: 27.72 tokenised BLEU on newstest2014)
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_ende")
    config.recipe = "l2r"
    return config
