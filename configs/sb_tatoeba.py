"""The two-pass recipe on Tatoeba Chinese-English, from unsegmented text.

Command:  python train.py --config=configs/sb_tatoeba.py --config.data.path=FOLDER
Hardware: one GPU or TPU chip
Time:     unmeasured
Score:    unmeasured at this size; docs/results.md has it at laptop size
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_multi30k")
    config.data.update(dataset="", source="zh", target="en")
    config.vocab.update(size=4096, shared=False, coverage=0.999)
    return config
