"""The paper's WMT14 English-German experiment: Transformer-big, two-pass.

Command:  python train.py --config=configs/sb_ende.py
Hardware: a Cloud TPU or GPUs; docs/cloud-tpu.md has the steps
Time:     unmeasured
Score:    unmeasured (the paper: 29.21 tokenised BLEU on newstest2014)
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.update(dataset="tfds:wmt14_translate/de-en", source="en", target="de")
    config.data.update(max_length=127, tokenised_bleu=True)

    # From the paper, and for future_dropout from its code.
    config.vocab.size = 37_000
    config.model.update(width=1024, ffn_width=4096, heads=16, encoder_layers=6, decoder_layers=6)
    config.model.update(norm="post", dropout=0.1, future_dropout=0.3)
    config.train.update(schedule="inverse_sqrt", beta2=0.998, weight_decay=0.0, average=20)
    config.search.update(beam_size=4, alpha=0.6)

    # Our choice. The warm-up comes to the 16,000 steps of the paper.
    config.train.update(steps=100_000, warmup=0.16, batch_tokens=32_768, learning_rate=5e-4)
    config.train.update(microbatch_tokens=2048, eval_every=1000, checkpoint_every=1000)
    config.pseudo.shard_size = 100_000
    return config
