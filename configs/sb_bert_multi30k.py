"""A frozen BERT under an SB decoder on Multi30k English-German, by the fine-tuning strategy.

Command:  python train.py --config=configs/sb_bert_multi30k.py
Hardware: 2 cores of an AMD EPYC (Zen 3)
Time:     12 minutes
Score:    sacreBLEU 24.6 on dev and 26.5 on test2016; an encoder from scratch does better
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.update(recipe="fine_tune", tune=False)
    config.encoder_from = "sentence-transformers/all-MiniLM-L6-v2"
    config.data.update(dataset="multi30k", max_length=47)
    config.vocab.size = 4096
    config.model.update(width=128, ffn_width=512, heads=4, decoder_layers=2)
    config.train.update(steps=1000, batch_tokens=1792, learning_rate=5e-3)
    config.train.update(frozen=("encoder", "source_embedding"), eval_every=1000, average=1)
    config.train.update(microbatch_tokens=896, cpu_devices=2)
    config.fine_tune.share = 0.05
    config.pseudo.beam_size = 1
    return config
