"""The article's fine-tuning strategy on Multi30k English-German, sized for a laptop.

Command:  python train.py --config=configs/sb_finetune_multi30k_cpu.py
Hardware: 2 cores of an AMD EPYC (Zen 3)
Time:     23 minutes
Score:    sacreBLEU 39.1 on dev and 38.8 on test2016, over two seeds
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_multi30k_cpu")
    config.update(recipe="fine_tune", warm_start=False, tune=False)
    config.train.update(steps=4600, eval_every=2300, average=1)
    # These and the search were chosen on dev, where the default fine-tuning loses 0.8 BLEU.
    config.fine_tune.update(share=0.25, steps_factor=0.03, rate_factor=0.02)
    config.final_search.update(beam_size=8, rescore=True, join=True, mbr=True)
    return config
