"""From both ends to the middle on Multi30k English-German, sized for a laptop.

Command:  python train.py --config=configs/meet_multi30k_cpu.py
Teacher:  add --reuse=runs/sb_finetune_multi30k_cpu to copy it from that run
Hardware: 2 cores of an AMD EPYC (Zen 3)
Time:     9 minutes, after 20 for the teacher
Score:    sacreBLEU 36.7 on dev and 37.5 on test2016, over two seeds
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_finetune_multi30k_cpu")
    config.recipe, config.final_search = "meet", {}
    # A stream holds half of each sentence, so these batches have as many as the teacher's.
    train = {"steps": 2000, "eval_every": 1000, "batch_tokens": 896, "microbatch_tokens": 448}
    config.stages.meet = {"train": train}
    return config
