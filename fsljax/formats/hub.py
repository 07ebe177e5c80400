"""Files of pretrained models, from the Hugging Face hub or from a folder. `NAME@REVISION` names a version."""

import errno
import json
import zipfile
from pathlib import Path
from typing import Any

import safetensors

from fsljax.base.errors import InputError, reading
from fsljax.base.progress import log

# The models that the package and its manual name. An upload to the hub must not change anyone's results.
_REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "google/vit-base-patch16-224": "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "microsoft/resnet-50": "34c2154c194f829b11125337b98c8f5f9965ff19",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "sentence-transformers/all-mpnet-base-v2": "e8c3b32edf5434bc2275fc9bab85f82640a19130",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}


class MissingFile(InputError):
    """The model has no such file, or the hub cannot be reached to say."""


def download(model: str, filename: str, otherwise: str = "Check the name and the network, or name a folder") -> Path:
    """The file's local path. A whole file in the hub's cache is used without asking the network."""
    if Path(model).expanduser().is_dir():
        return Path(model).expanduser() / filename
    if model.startswith((".", "~")) or Path(model).is_absolute():
        raise InputError(f"{model} is not a folder: name the folder of a model, or a model on the hub")
    import huggingface_hub
    from huggingface_hub.errors import EntryNotFoundError

    name, _, named_revision = model.partition("@")
    revision = named_revision or _REVISIONS.get(name)
    try:
        held = huggingface_hub.try_to_load_from_cache(name, filename, revision=revision)
        if isinstance(held, str) and _is_whole(Path(held)):
            return Path(held)
        damaged = isinstance(held, str)
        if not filename.endswith(".json"):
            log.info(f"Downloading {filename} of {name} into {huggingface_hub.constants.HF_HUB_CACHE}")
        return Path(huggingface_hub.hf_hub_download(name, filename, revision=revision, force_download=damaged))
    except Exception as error:
        failure = f"could not download {filename} of {name} from Hugging Face"
        # The hub's faster transfer raises no OSError, and has the cause only in its text.
        if getattr(error, "errno", None) == errno.ENOSPC or "No space left" in str(error):
            cache = huggingface_hub.constants.HF_HUB_CACHE
            raise InputError(f"{failure}: the disk of {cache} is full. Free some space, or set HF_HOME") from error
        kind = MissingFile if isinstance(error, EntryNotFoundError) else InputError
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise kind(f"{failure} ({cause}). {otherwise}") from error


def has_weights(model: str) -> bool:
    """Whether the hub's cache holds them."""
    import huggingface_hub

    return isinstance(
        huggingface_hub.try_to_load_from_cache(model, "model.safetensors", revision=_REVISIONS.get(model)), str
    )


def read_json(model: str, filename: str) -> Any:
    path = download(model, filename)
    with reading(path, "JSON"):
        return json.loads(path.read_bytes())


def pinned(model: str) -> str:
    """The name with the commit that it stands for here, so that all of its files are of one version."""
    if Path(model).expanduser().is_dir():
        return model
    commit = download(model, "config.json").parent.name  # The cache has a folder for each.
    return f"{model.partition('@')[0]}@{commit}"


def _is_whole(path: Path) -> bool:
    try:
        if path.suffix == ".safetensors":  # Its header gives its length.
            safetensors.safe_open(path, "numpy")
        elif path.suffix == ".json":
            json.loads(path.read_bytes())
        return path.suffix != ".zip" or zipfile.is_zipfile(path)
    except (ValueError, safetensors.SafetensorError):
        return False
