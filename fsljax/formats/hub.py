"""Files of pretrained models, from the Hugging Face hub or from a folder."""

from pathlib import Path

from fsljax.errors import InputError


def download(model: str, filename: str, otherwise: str = "Check the name and the network, or name a folder") -> Path:
    """The file's local path. A file that is in the hub's cache is used without asking the network."""
    if Path(model).expanduser().is_dir():
        return Path(model).expanduser() / filename
    import huggingface_hub

    try:
        held = huggingface_hub.try_to_load_from_cache(model, filename)
        return Path(held if isinstance(held, str) else huggingface_hub.hf_hub_download(model, filename))
    except Exception as error:
        cause = type(error).__name__
        raise InputError(
            f"could not download {filename} of {model} from Hugging Face ({cause}). {otherwise}"
        ) from error
