"""Headline generation on Gigaword, two-pass, with Transformer-base. The settings are ours.

Command:  python train.py --config=configs/sb_gigaword.py
Hardware: a Cloud TPU or GPUs; docs/cloud-tpu.md has the steps
Time:     unmeasured
Score:    unmeasured
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_ende_base")
    config.data.update(dataset="tfds:gigaword", source="document", target="summary")
    config.data.update(task="summarisation", tokenised_bleu=False)
    config.train.update(batch_tokens=8192, microbatch_tokens=1024)
    config.search.update(alpha=1.0, min_length=4, max_length=31)
    return config
