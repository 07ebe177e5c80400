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


def photographs():
    random, sizes = np.random.RandomState(0), [(84, 84), (500, 375), (301, 640), (224, 224)]
    return [Image.fromarray(random.randint(256, size=(12, 12, 3), dtype=np.uint8)).resize(size) for size in sizes]


def assert_close(ours, theirs):
    theirs = getattr(theirs, "pooler_output", theirs).detach().numpy().reshape(ours.shape)
    print(difference := np.abs(ours - theirs).max())
    assert difference <= 1e-3 < np.abs(theirs).max() / 100


@pytest.fixture(scope="module")
def random_clip(tmp_path_factory):
    import tokenizers
    import transformers

    folder, words = tmp_path_factory.mktemp("clip"), ["a", "photo", "of", "cat", "?", "<start>", "<end>"]
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    text = {**sizes, "vocab_size": len(words), "bos_token_id": 5, "eos_token_id": 6, "pad_token_id": 6}
    config = transformers.CLIPConfig(text_config=text, vision_config=sizes, projection_dim=24)
    model = transformers.CLIPModel(config)
    for parameter in model.parameters():  # Fresh biases are 0 and fresh scales 1, which would hide a mix-up.
        parameter.data += 0.05 * parameter.data.clone().normal_()
    model.save_pretrained(folder)
    transformers.CLIPImageProcessor().save_pretrained(folder)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    ends = [("<start>", 5), ("<end>", 6)]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<start> $A <end>", special_tokens=ends)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<end>").save_pretrained(folder)
    return str(folder)


SIGLIP = "google/siglip-base-patch16-224"


@pytest.mark.parametrize(
    "name",
    ["facebook/dinov2-small", "facebook/dinov2-base", "google/vit-base-patch16-224", SIGLIP, "microsoft/resnet-50", ""],
)
def test_image_features_against_transformers(name, random_clip):
    import transformers

    name = name or random_clip
    inputs = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")(photographs(), return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(name)
    theirs = getattr(model, "get_image_features", model)(**inputs)
    assert_close(embed(photographs(), name), theirs.last_hidden_state[:, 0] if "vit-" in name else theirs)


def test_image_features_against_timm():
    import timm
    import torch

    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    assert_close(embed(photographs(), "timm/resnet18.a1_in1k"), model(torch.stack([*map(transform, photographs())])))


@pytest.mark.parametrize("name", [SIGLIP, ""])
def test_text_towers(name, random_clip):
    import transformers

    texts = ["a photo of cat", "A photo of a Le Conte's sparrow.", "Édredon,  rolled-in scale", "a long story " * 50]
    padding = {"padding": "max_length", "max_length": 64 if name else 77, "truncation": True}
    name = name or random_clip
    ids = transformers.AutoTokenizer.from_pretrained(name)(texts, **padding, return_tensors="pt")["input_ids"]
    assert_close(
        encode(name, texts, prompted=False), transformers.AutoModel.from_pretrained(name).get_text_features(ids)
    )
