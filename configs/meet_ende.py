"""From both ends to the middle on WMT14 English-German: Transformer-big, taught by two-pass SB.

Command:  python train.py --config=configs/meet_ende.py
Teacher:  add --reuse=runs/sb_ende to copy it from that run
Hardware: a Cloud TPU or GPUs; docs/cloud-tpu.md has the steps
Time:     unmeasured
Score:    unmeasured
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_ende")
    config.recipe, config.teacher.recipe = "meet", "two_pass"
    # Our choice, and not tuned. A stream holds half of each sentence, and needs the other's.
    train = {"steps": 50_000, "batch_tokens": 16_384, "microbatch_tokens": 1024}
    config.stages.meet = {"train": train, "model": {"future_dropout": 0.0}}
    return config
