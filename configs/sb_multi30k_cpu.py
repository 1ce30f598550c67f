"""The two-pass recipe on Multi30k English-German, sized for a laptop.

Command:  python train.py --config=configs/sb_multi30k_cpu.py
Hardware: 2 cores of an AMD EPYC (Zen 3), 2.5 GB of memory
Time:     about 24 minutes
Score:    docs/results.md has it with the plain search, as "Two-pass"
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_multi30k")
    # On this budget no stage converges, so each goes on from the weights of the one before.
    config.warm_start = True
    config.data.max_length = 47
    config.vocab.size = 4096
    config.model.update(width=128, ffn_width=512, encoder_layers=2, decoder_layers=2, dropout=0.1)
    config.train.update(steps=2000, batch_tokens=1792, learning_rate=5e-3)
    config.train.update(eval_every=500, average=2, microbatch_tokens=896, cpu_devices=2)
    config.pseudo.beam_size = 1
    return config
