"""The two-pass recipe on Multi30k English-German, sized for one accelerator.

Command:  python train.py --config=configs/sb_multi30k.py
Hardware: one GPU or TPU chip
Time:     unmeasured
Score:    unmeasured

Tuning tries the search that wins at laptop size. It is unmeasured here. To choose it outright:
--config.final_search.beam_size=8 --config.final_search.join=true --config.final_search.mbr=true
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.update(dataset="multi30k", max_length=63)
    config.vocab.size = 6400
    config.model.update(
        width=256, ffn_width=1024, heads=4, encoder_layers=4, decoder_layers=4, dropout=0.3
    )
    config.train.update(
        steps=3000, batch_tokens=8192, learning_rate=3e-3, eval_every=250, average=4
    )
    return config
