"""BI-RNMT, two-pass, on news headlines: from train.text to train.summary.

Command:  python train.py --config=configs/sb_headlines.py --config.data.path=FOLDER
Hardware: one GPU or TPU chip
Time:     unmeasured
Score:    unmeasured at this size; docs/results.md has it at laptop size
"""

from ml_collections import ConfigDict

from sbnmt_jax.config import read


def get_config() -> ConfigDict:
    config = read("sb_multi30k")
    config.data.update(dataset="", source="text", target="summary", task="summarisation")
    config.data.update(max_length=127, lowercase_scores=True)
    # Headlines are in capitals; in one case, a model can copy their words from the text.
    config.vocab.update(size=2048, lowercase=True)
    # On 13,000 examples an LSTM learns to copy names long before a Transformer does.
    config.model.update(architecture="lstm", encoder_layers=1, decoder_layers=1)
    config.search.update(min_length=4, max_length=31)
    config.train.batch_tokens = 2048
    config.warm_start = True  # So small a corpus gives poor pseudo references to start afresh on.
    return config
