"""A greedy L2R student of a two-way teacher on Multi30k English-German, sized for a laptop.

Command:  python train.py --config=configs/student_multi30k_cpu.py
Teacher:  add --reuse=runs/sb_finetune_multi30k_cpu to copy it from that run
Hardware: 2 cores of an AMD EPYC (Zen 3)
Time:     9 minutes, after 20 for the teacher
Score:    sacreBLEU 37.8 on dev and 38.5 on test2016, over two seeds
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("meet_multi30k_cpu")
    config.recipe = "student"
    config.stages = {"student": {"train": {"steps": 2000, "eval_every": 1000}}}
    return config
