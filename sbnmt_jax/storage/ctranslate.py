"""A Transformer's L2R direction as a CTranslate2 model."""

import os
from typing import Any

import numpy as np
from ctranslate2.specs import Activation, TransformerSpec
from etils import epath

from sbnmt_jax.data.tokenizer import Tokenizer
from sbnmt_jax.models.interface import Model
from sbnmt_jax.models.positions import add_sinusoids, sinusoids
from sbnmt_jax.models.transformer import Transformer
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.runtime import files
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.storage.blueprint import Blueprint
from sbnmt_jax.symbols import L2R

_LONGEST = 4096
_BANNED = -1e4  # As a bias, so that a caller need not suppress anything. float16 can hold it.
_ACTIVATIONS = {
    "relu": Activation.RELU,
    "gelu": Activation.GELU,
    "gelu_tanh": Activation.GELUTanh,
    "silu": Activation.SWISH,
}


def save(folder: epath.Path, blueprint: Blueprint, params: Params) -> None:
    """With the files of its tokenizers, for their own libraries."""
    convert(folder, blueprint, params)
    source, target = blueprint.vocabulary
    for name, content in (source.files("source") | target.files("target")).items():
        files.write(folder / name, content)


def convert(folder: epath.Path, blueprint: Blueprint, params: Params) -> None:
    if L2R not in blueprint.directions or blueprint.system.halves:
        raise UserError("CTranslate2 writes from left to right, and this model does not.")
    blueprint, params = blueprint.members(params)[0]
    a = _architecture(blueprint)
    spec = TransformerSpec.from_config(
        (a.encoder_layers, a.decoder_layers),
        a.heads,
        pre_norm=a.norm == "pre",
        activation=_ACTIVATIONS[a.activation],
        layernorm_embedding=a.normalise_words,
        relative_attention_bias=a.positions == "relative",
        ffn_glu=a.gated,
        rms_norm=a.rms_norm,
    )
    source, target = blueprint.vocabulary
    output = params.get("output", {})
    spec.encoder.embeddings[0].weight = params.get("source_embedding", params["embedding"])
    spec.decoder.embeddings.weight = params["embedding"]
    spec.decoder.projection.weight = output.get("table", params["embedding"])
    spec.decoder.projection.bias = np.float32(
        np.where(target.banned, _BANNED, output.get("bias", 0))
    )
    for theirs, ours in [(spec.encoder, params["encoder"]), (spec.decoder, params["decoder"])]:
        _stack(theirs, ours, a)
        for i, layer in enumerate(theirs.layer):
            _layer(layer, ours[f"layer_{i}"], params.get(f"bridge_{i}"), a)

    spec.register_source_vocabulary(source.names)
    spec.register_target_vocabulary(target.names)
    _special_tokens(spec.config, target)
    spec.config.layer_norm_epsilon = a.norm_epsilon
    if a.positions == "relative":  # T5's states overflow float16.
        spec.config.add_attribute("requires_float32_activations", True)
    spec.validate()
    spec.optimize()
    spec.save(os.fspath(folder))


def _architecture(blueprint: Blueprint) -> Transformer:
    a = blueprint.model().architecture if blueprint.is_complete else None
    if (
        type(a) is not Transformer
        or blueprint.system.module is not Model
        or (a.rotate, a.add_positions, a.bert_width) != (None, add_sinusoids, 0)
    ):
        raise UserError(
            "Only a built-in Transformer, without BERT or ABD-NMT, can be written for CTranslate2."
        )
    return a


def _special_tokens(config: Any, target: Tokenizer) -> None:
    config.unk_token, config.eos_token = "<unk>", target.names[target.special.eos]
    config.bos_token = config.decoder_start_token = target.names[target.special.l2r]
    config.add_source_eos = True


def _stack(theirs: Any, ours: Params, a: Transformer) -> None:
    theirs.scale_embeddings = a.scale_words
    if a.positions == "relative":
        for layer in theirs.layer:
            layer.self_attention.relative_attention_bias = ours["distances"]
            layer.self_attention.relative_attention_max_distance = np.int32(a.max_positions)
    else:
        theirs.position_encodings.encodings = ours.get("positions", sinusoids(_LONGEST, a.width))
    if a.normalise_words:
        _norm(theirs.layernorm_embedding, ours["word_norm"])
    if a.norm == "pre":
        _norm(theirs.layer_norm, ours["norm"])


def _layer(theirs: Any, ours: Params, bridge: Any, a: Transformer) -> None:
    own, attention = ours["self_attention"], theirs.self_attention
    attention.queries_scale = a.depth**-0.5
    _linear(attention.linear[0], own["query"], own["project"]["key"], own["project"]["value"])
    _linear(attention.linear[1], own["output"])
    _norm(attention.layer_norm, ours["self_norm"])
    if "source_attention" in ours:
        attention = theirs.attention
        attention.queries_scale = a.depth**-0.5
        _linear(attention.linear[0], ours["source_attention"]["query"])
        _linear(attention.linear[1], bridge["key"], bridge["value"])
        _linear(attention.linear[2], ours["source_attention"]["output"])
        _norm(attention.layer_norm, ours["source_norm"])
    _linear(theirs.ffn.linear_0, ours["feed_forward"]["expand"])
    _linear(theirs.ffn.linear_1, ours["feed_forward"]["output"])
    if a.gated:
        _linear(theirs.ffn.linear_0_noact, ours["feed_forward"]["linear"])
    _norm(theirs.ffn.layer_norm, ours["feed_forward_norm"])


def _linear(theirs: Any, *parts: Params) -> None:
    theirs.weight = np.ascontiguousarray(np.concatenate([part["kernel"].T for part in parts]))
    if "bias" in parts[0]:
        theirs.bias = np.concatenate([part["bias"] for part in parts])


def _norm(theirs: Any, ours: Params) -> None:
    theirs.gamma = ours["scale"]
    if "bias" in ours:
        theirs.beta = ours["bias"]
