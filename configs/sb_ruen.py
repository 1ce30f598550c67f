"""WMT18 Russian-English, two-pass. The Yandex corpus must be fetched by hand.

Command:  python train.py --config=configs/sb_ruen.py
Hardware: a Cloud TPU or GPUs; docs/cloud-tpu.md has the steps
Time:     unmeasured
Score:    unmeasured (the paper: 32.06 tokenised BLEU)
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_ende")
    config.data.update(dataset="tfds:wmt18_translate/ru-en", source="ru", target="en")
    return config
