"""Against the PyTorch packages themselves. They need the bench extra: `make test-peers`."""

import numpy as np
import pytest
from PIL import Image

from fsljax import embed
from fsljax.formats.pth import load_pth
from fsljax.semantics.sentences import encode

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("zipped", [True, False])
def test_checkpoints_that_pytorch_wrote(tmp_path, zipped):
    import torch

    values = torch.arange(24.0).reshape(4, 6)
    tensors = {"view": values[1:, 2:].T, "half": values.half(), "brain": values.bfloat16(), "count": torch.tensor(3)}
    tensors |= {"parameter": torch.nn.Parameter(values), **torch.nn.BatchNorm2d(3).state_dict()}
    torch.save({"params": tensors}, tmp_path / "w.pth", _use_new_zipfile_serialization=zipped)
    ours = load_pth(tmp_path / "w.pth")
    assert {name: array.astype("f").tolist() for name, array in ours.items()} == {
        name: tensor.tolist() for name, tensor in tensors.items()
    }


@pytest.mark.parametrize("model", ["all-mpnet-base-v2", "all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2"])
def test_sentence_vectors(model):
    from sentence_transformers import SentenceTransformer

    texts = [
        "King crab",
        "house finch: small finch originally of the western United States",
        "Édredon 猫",
        "a long story " * 200,
    ]
    difference = np.abs(
        encode(model, texts) - SentenceTransformer(f"sentence-transformers/{model}").encode(texts)
    ).max()
    print(difference)
    assert difference <= 1e-4


def test_dinov2_features_from_images():
    import transformers

    random, name = np.random.RandomState(0), "facebook/dinov2-small"
    sizes = [(84, 84), (500, 375), (301, 640), (224, 224)]
    images = [Image.fromarray(random.randint(256, size=(12, 12, 3), dtype=np.uint8)).resize(size) for size in sizes]
    inputs = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")(images, return_tensors="pt")
    difference = np.abs(
        embed(images) - transformers.AutoModel.from_pretrained(name)(**inputs).pooler_output.detach().numpy()
    ).max()
    print(difference)
    assert difference <= 1e-3
