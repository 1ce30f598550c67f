"""WMT18 Chinese-English, two-pass, in place of the paper's licensed NIST data.

Command:  python train.py --config=configs/sb_zhen.py
Hardware: a Cloud TPU or GPUs; docs/cloud-tpu.md has the steps
Time:     unmeasured
Score:    unmeasured
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_ende")
    config.data.update(dataset="tfds:wmt18_translate/zh-en", source="zh", target="en")
    # The server of the CWMT corpora is gone.
    config.data.tfds_skip = (
        "casia2015", "casict2011", "casict2015", "datum2015", "datum2017", "neu2017",
    )  # fmt: skip
    config.vocab.update(size=30_000, shared=False, coverage=0.9995)
    return config
