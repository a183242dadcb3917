"""Fetches a T5 model's weights and converts them, once, into the form that CTranslate2 loads."""

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import Activation, TransformerSpec
from filelock import FileLock
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from rules_engine.judges.judge import BadRequest, ConnectionDown
from rules_engine.judges.local.judge import DEFAULT_MODEL

#: The config comes first, so that a model of the wrong kind is refused before its weights are fetched.
_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_REVISIONS = {DEFAULT_MODEL: "7bcac572ce56db69c1ea7c8af255c5d7c9672fc2"}
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
#: Raise it when the conversion changes, so that earlier results are not used.
_FORMAT = 1
_WHAT_WORKS = f"Use {DEFAULT_MODEL}, another FLAN-T5 model, or a folder that holds {', '.join(_FILES)}"


def converted(model: str) -> Path:
    """The folder of the converted model, made if need be. It appears whole or not at all."""
    folder = Path(os.path.expanduser(model))
    is_folder = folder.is_dir()
    if is_folder:
        if missing := [name for name in _FILES if not (folder / name).is_file()]:
            raise BadRequest(f"the folder {model} has no {missing[0]}. {_WHAT_WORKS}")
        stats = [(folder / name).stat() for name in _FILES]
        version: object = (folder.resolve(), [(stat.st_size, stat.st_mtime_ns) for stat in stats])
    elif _HUB_NAME.fullmatch(model):
        version = (model, _REVISIONS.get(model))
    else:
        raise BadRequest(f"{model[:100]!r} is neither a folder nor a Hugging Face model. {_WHAT_WORKS}")

    digest = hashlib.sha256(repr((_FORMAT, version)).encode()).hexdigest()[:12]
    target = _cache_folder() / f"{folder.name}-{digest}"
    if target.is_dir():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        if not target.is_dir():
            fetch = folder.joinpath if is_folder else lambda name: _download(model, name)
            config = _config(model, fetch(_FILES[0]))
            tokenizer, weights = fetch(_FILES[1]), fetch(_FILES[2])
            print(f"Converting {model} into {target}. This happens once.", file=sys.stderr)
            # Whatever is here was left by a process that was stopped while it held the lock.
            partial = Path(f"{target}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            _convert(config, tokenizer, weights, partial)
            partial.rename(target)
    return target


def _cache_folder() -> Path:
    if chosen := os.environ.get("SPANJUDGE_CACHE_DIR"):
        return Path(chosen).expanduser() / "models"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spanjudge" / "models"


def _download(model: str, name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(model, name, revision=_REVISIONS.get(model)))
    except (errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError, errors.HFValidationError):
        raise BadRequest(f"Hugging Face offers no {name} for {model}. {_WHAT_WORKS}") from None
    except Exception as error:
        raise ConnectionDown(
            f"{model} could not be downloaded ({type(error).__name__}). Check the network and free disk "
            f"space, or set the model to a folder that holds {', '.join(_FILES)}"
        ) from None


def _config(model: str, path: Path) -> dict[str, Any]:
    config: dict[str, Any] = json.loads(path.read_bytes())
    if config.get("model_type") != "t5" or config.get("feed_forward_proj") != "gated-gelu":
        raise BadRequest(f"{model} is not a FLAN-T5 model. {_WHAT_WORKS}")
    return config


def _convert(config: Mapping[str, Any], tokenizer_file: Path, weights_file: Path, folder: Path) -> None:
    weights = {name: array.astype(np.float32, copy=False) for name, array in load_file(weights_file).items()}
    spec = TransformerSpec.from_config(
        (config["num_layers"], config.get("num_decoder_layers") or config["num_layers"]),
        config["num_heads"],
        activation=Activation.GELUTanh,
        ffn_glu=True,
        relative_attention_bias=True,
        rms_norm=True,
    )
    distance = np.int32(config.get("relative_attention_max_distance", 128))
    for side in ("encoder", "decoder"):
        _fill_stack(getattr(spec, side), side, weights, distance)
    spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = weights["shared.weight"]
    spec.decoder.projection.weight = weights["lm_head.weight"]

    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    # The embedding table is padded past the tokenizer's last id.
    tokens = [tokenizer.id_to_token(n) or f"<unused_{n}>" for n in range(len(weights["shared.weight"]))]
    spec.register_source_vocabulary(tokens)
    spec.register_target_vocabulary(tokens)
    spec.config.bos_token = spec.config.decoder_start_token = "<pad>"
    spec.validate()
    # Not int8: that flips up to one verdict in six.
    spec.optimize(quantization="float32")
    spec.save(str(folder))
    shutil.copyfile(tokenizer_file, folder / "tokenizer.json")
    for written in folder.iterdir():
        with written.open("rb+") as file:
            os.fsync(file.fileno())


def _fill_stack(stack: Any, side: str, weights: Mapping[str, Any], distance: np.int32) -> None:
    def fill_attention(attention: Any, sublayer: str, kind: str, groups: tuple[str, ...]) -> None:
        attention.layer_norm.gamma = weights[f"{sublayer}.layer_norm.weight"]
        # T5 does not scale its queries.
        attention.queries_scale = 1.0
        # CTranslate2 keeps the projections that read one input in one matrix.
        for linear, group in zip(attention.linear, groups, strict=True):
            linear.weight = np.concatenate([weights[f"{sublayer}.{kind}.{part}.weight"] for part in group])

    stack.scale_embeddings = False
    stack.layer_norm.gamma = weights[f"{side}.final_layer_norm.weight"]
    # Only the first block stores the position bias, which all of them use.
    position_bias = weights[f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
    for number, layer in enumerate(stack.layer):
        block = f"{side}.block.{number}.layer"
        fill_attention(layer.self_attention, f"{block}.0", "SelfAttention", ("qkv", "o"))
        layer.self_attention.relative_attention_bias = position_bias
        layer.self_attention.relative_attention_max_distance = distance
        if side == "decoder":
            fill_attention(layer.attention, f"{block}.1", "EncDecAttention", ("q", "kv", "o"))
        last = f"{block}.{2 if side == 'decoder' else 1}"
        layer.ffn.layer_norm.gamma = weights[f"{last}.layer_norm.weight"]
        for ours, theirs in (("linear_0", "wi_0"), ("linear_0_noact", "wi_1"), ("linear_1", "wo")):
            getattr(layer.ffn, ours).weight = weights[f"{last}.DenseReluDense.{theirs}.weight"]
