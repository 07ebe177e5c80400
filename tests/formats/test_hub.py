import errno
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

from fsljax import InputError
from fsljax.formats.hub import download, pinned
from fsljax.semantics.sentences import encode, pinned_encoder


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in whose cache holds what was written to `tmp_path / "c0ffee"`. It lists the downloads."""
    calls, folder = [], tmp_path / "c0ffee"
    folder.mkdir()

    def fetch(name, filename, **options):
        calls.append((name, options))
        return folder / filename

    def look_up(_name, filename, revision):
        return str(folder / filename) if (folder / filename).exists() else None

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", look_up)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fetch)
    return calls


def test_models_are_pinned_to_a_revision(hub):
    download("facebook/dinov2-small", "model.safetensors")
    download("some/model@v2", "model.safetensors")
    assert [(name, options["revision"][:7]) for name, options in hub] == [
        ("facebook/dinov2-small", "ed25f3a"),
        ("some/model", "v2"),
    ]
    assert pinned("some/model") == pinned("some/model@v2") == "some/model@c0ffee"


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "words.zip"])
def test_a_truncated_file_is_fetched_again_and_a_whole_one_is_not(hub, tmp_path, name):
    folder = tmp_path / "c0ffee"
    safetensors.numpy.save_file({"a": np.ones(99)}, folder / "model.safetensors")
    (folder / "config.json").write_text('{"a": 123456}')
    shutil.move(shutil.make_archive(tmp_path / "words", "zip", folder), folder)
    download("some/model", name)
    assert hub == []
    (folder / name).write_bytes((folder / name).read_bytes()[:-5])
    download("some/model", name)
    assert hub == [("some/model", {"revision": None, "force_download": True})]


@pytest.mark.parametrize(
    "error", [OSError(errno.ENOSPC, "full"), RuntimeError("No space left on device (os error 28)")]
)
def test_a_full_disk_is_not_blamed_on_the_network(hub, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail)
    with pytest.raises(InputError, match=r"the disk of .* is full\. Free some space"):
        download("some/model", "model.safetensors")


@pytest.mark.hub
def test_a_sentence_encoders_default_prompt_goes_before_each_text(tmp_path):
    pytest.importorskip("tokenizers")
    prefixed, plain = encode("all-MiniLM-L6-v2", ["query: barn owl", "barn owl"])
    folder = shutil.copytree(download(pinned_encoder("all-MiniLM-L6-v2"), "config.json").parent, tmp_path / "model")
    settings = {"prompts": {"query": "query: ", "passage": "passage: "}, "default_prompt_name": "query"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))
    np.testing.assert_allclose(encode(str(folder), ["barn owl"])[0], prefixed, atol=1e-5)
    assert prefixed @ plain < 0.99
