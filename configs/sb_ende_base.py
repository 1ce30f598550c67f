"""WMT14 English-German with Transformer-base, two-pass. The paper does not have this size.

Command:  python train.py --config=configs/sb_ende_base.py
Hardware: a Cloud TPU or GPUs; docs/cloud-tpu.md has the steps
Time:     unmeasured
Score:    unmeasured
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_ende")
    config.model.update(width=512, ffn_width=2048, heads=8)
    config.train.update(learning_rate=7e-4, microbatch_tokens=4096)
    return config
