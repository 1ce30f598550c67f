"""What a run is given, checked and identified before any stage starts."""

import contextlib
import hashlib
import logging
import time
import uuid

from etils import epath

from sbnmt_jax import files, loading, model_folder
from sbnmt_jax.config import Config, flatten
from sbnmt_jax.config.schema import FILES
from sbnmt_jax.data import sources
from sbnmt_jax.data.corpus import Corpus, Split, survey
from sbnmt_jax.errors import UserError
from sbnmt_jax.hosts import Hosts

log = logging.getLogger(__name__)

SHARING_SECONDS = 10  # How long a network file system may take to show a new file.

_SHAPE = ("model.architecture", "model.width", "model.encoder_layers", "model.decoder_layers")
_TRANSFORMER_SHAPE = ("model.ffn_width", "model.heads", "model.norm")
_RECURRENT_SHAPE = ("model.attention", "model.bidirectional")


def check_hosts_agree(hosts: Hosts, config: Config, workdir: epath.Path) -> None:
    if hosts.count == 1:
        return
    first, *others = hosts.each(lambda: flatten(config))
    if differing := {key for other in others for key in first if other[key] != first[key]}:
        raise UserError(f"The hosts were given different values of {', '.join(sorted(differing))}.")

    def leave_token() -> str:
        files.write(workdir / ".hosts", (token := uuid.uuid4().hex).encode())
        return token

    def find_token(token: str) -> None:
        for _ in range(SHARING_SECONDS):
            with contextlib.suppress(FileNotFoundError):
                if (workdir / ".hosts").read_text() == token:
                    return
            time.sleep(1)
        raise UserError(
            f"The workdir {workdir} is not shared with host 0. Give all hosts one gs:// or "
            "network folder as --workdir."
        )

    token = hosts.leader(leave_token)
    hosts.each(lambda: find_token(token))


def corpus(hosts: Hosts, config: Config) -> Corpus:
    splits = hosts.leader(lambda: survey(sources.text_folder(config.data), config.data))
    found = Corpus({name: Split(*split) for name, split in splits.items()}, config.data.encoding)
    if found.held_out:
        log.info("There is no dev split: %d training pairs are held out.", len(found.held_out))
    return found


def file_digests(config: Config) -> dict[str, str]:
    """Of the content behind each setting that names a file or a model."""
    flat = flatten(config)
    digests = {key: files.digest(files.locate(flat[key])) for key in FILES if flat[key]}
    if config.init_from:
        blueprint, params = loading.open_model(config.init_from)
        _check_fits(blueprint, config)
        content = [model_folder.serialised(params), *(t.model for t in blueprint.vocabulary)]
        digests["init_from"] = hashlib.sha256(b"".join(content)).hexdigest()
    return {key: digest[:16] for key, digest in digests.items()}


def _check_fits(blueprint: model_folder.Blueprint, config: Config) -> None:
    if blueprint.system == "rerank":
        raise UserError("init_from is a reranker. Export its l2r or r2l stage, and give that.")
    ours, theirs = flatten(config), flatten(blueprint.config)
    transformer = blueprint.config.model.architecture == "transformer"
    keys = ["vocab.shared", *_SHAPE, *(_TRANSFORMER_SHAPE if transformer else _RECURRENT_SHAPE)]
    if needed := [f"--config.{key}={theirs[key]}" for key in keys if theirs[key] != ours[key]]:
        raise UserError(f"init_from is a model of another shape. Add {' '.join(needed)}")
