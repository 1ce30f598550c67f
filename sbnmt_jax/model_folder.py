"""A trained model on disk: JSON, SentencePiece and safetensors, so that loading runs no code."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
import safetensors.numpy
from etils import epath
from flax.traverse_util import flatten_dict, unflatten_dict

from sbnmt_jax import files
from sbnmt_jax.config import Config, freeze
from sbnmt_jax.data.tokenizer import Vocabulary
from sbnmt_jax.errors import UserError
from sbnmt_jax.models import fusion
from sbnmt_jax.models.interface import Model, Params
from sbnmt_jax.models.transformer import Transformer
from sbnmt_jax.symbols import Direction, Directions

FORMAT = 1
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class Blueprint:
    """Everything about a model but its weights."""

    config: Config
    vocabulary: Vocabulary
    directions: Directions
    interaction: bool

    def model(self) -> Model:
        config, vocabulary = self.config.model, self.vocabulary
        return Transformer(
            config,
            target_vocab=vocabulary.target.size,
            source_vocab=None if vocabulary.shared else vocabulary.source.size,
            fusion=getattr(fusion, config.fusion) if self.interaction else None,
        )

    def changed(self, **sections: dict[str, Any]) -> Self:
        """With some settings replaced, as in `changed(search={"beam_size": 8})`."""
        config = dataclasses.asdict(self.config)
        for section, changes in sections.items():
            config[section] |= changes
        return dataclasses.replace(self, config=freeze(config))

    def save(self, folder: epath.Path) -> None:
        config = dataclasses.asdict(self.config)
        # A model gets passed around, and the paths of its maker's machine should not.
        config["init_from"] = ""
        config["data"] |= {"path": "", "tfds_dir": ""}
        config["vocab"] |= {"source_model": "", "target_model": ""}
        self.vocabulary.save(folder)
        description = {
            "format": FORMAT,
            "directions": [direction.label for direction in self.directions],
            "interaction": self.interaction,
            "config": config,
        }
        files.write_json(folder / DESCRIPTION, description)

    @classmethod
    def load(cls, folder: epath.Path) -> Self:
        path = folder / DESCRIPTION
        try:
            description = files.read_json(path)
            files.check_format(path, description["format"], FORMAT)
            config = freeze(description["config"])
            directions = tuple(Direction[label.upper()] for label in description["directions"])
            interaction = description["interaction"]
        except (KeyError, TypeError) as error:
            raise UserError(f"{path} does not describe an sbnmt model ({error!r}).") from error
        return cls(config, Vocabulary.load(folder, config.vocab.shared), directions, interaction)


def save_weights(folder: epath.Path, params: Params) -> None:
    arrays = jax.tree.map(np.ascontiguousarray, flatten_dict(params, sep="."))
    files.write(folder / WEIGHTS, safetensors.numpy.save(arrays))


def load_weights(folder: epath.Path) -> Params:
    try:
        return unflatten_dict(safetensors.numpy.load((folder / WEIGHTS).read_bytes()), sep=".")
    except safetensors.SafetensorError as error:
        raise UserError(f"{folder / WEIGHTS} is damaged: {error}") from error
