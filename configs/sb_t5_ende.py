"""T5-small made bidirectional on WMT14 English-German, by the article's fine-tuning strategy.

Command:  python train.py --config=configs/sb_t5_ende.py
Before:   sbnmt import google-t5/t5-small --output=runs/t5
Hardware: one GPU or TPU chip
Time:     unmeasured
Score:    unmeasured
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.update(recipe="fine_tune", init_from="runs/t5")
    config.data.update(dataset="tfds:wmt14_translate/de-en", source="en", target="de")
    config.data.update(max_length=127, tokenised_bleu=True)

    # Our choice, and not tuned: about three epochs, since R2L starts from nothing.
    config.train.update(steps=15_000, batch_tokens=32_768, learning_rate=6e-4, warmup=0.05)
    config.pseudo.shard_size = 100_000
    return config
