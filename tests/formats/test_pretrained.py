"""Pretrained backbones from a folder. tests/test_peers.py compares the real ones with transformers and timm."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from fsljax import Classifier, InputError, embed, evaluate_run, run_experiment
from tests.helpers import demo_images, tiny_config

CONFIG = {"model_type": "vit", "hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 1}
CONFIG |= {"num_attention_heads": 2, "image_size": 16, "patch_size": 8}


@pytest.fixture
def vit(tmp_path):
    attention = [f"attention.attention.{name}" for name in ("query", "key", "value")] + ["attention.output.dense"]
    layer = dict.fromkeys(attention, (8, 8)) | {"intermediate.dense": (12, 8), "output.dense": (8, 12)}
    layer |= {"layernorm_before": (8,), "layernorm_after": (8,)}
    weights = {f"encoder.layer.0.{name}": shape for name, shape in layer.items()}
    weights |= {"layernorm": (8,), "embeddings.patch_embeddings.projection": (8, 3, 8, 8)}
    shapes = {f"{name}.weight": shape for name, shape in weights.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in weights.items()}
    shapes |= {"embeddings.cls_token": (1, 1, 8), "embeddings.position_embeddings": (1, 5, 8)}
    (folder := tmp_path / "vit").mkdir()
    random = np.random.RandomState(0)
    tensors = {f"vit.{name}": random.normal(0, 0.3, shape).astype("f") for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    preprocessing = {"size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    return folder


def test_a_run_and_a_classifier_outlive_the_models_folder(vit, tmp_path):
    images = demo_images(classes=2, each=2)
    first = next(iter(images.values()))
    config = tiny_config({"model.backbone": vit, "model.widths": (), "model.head": "proto", "joint.epochs": 0})
    config.pretrain.epochs = None
    results, features = run_experiment(config, tmp_path / "run"), embed(first, vit)
    classifier = Classifier.fit(images, vit)
    classifier.save(tmp_path / "c.safetensors")
    assert results["stages"] == {} and features.shape == (2, 8)
    assert str(tmp_path).encode() not in (tmp_path / "c.safetensors").read_bytes()
    shutil.rmtree(vit)
    assert evaluate_run(tmp_path / "run")["test"]["accuracy"] == results["test"]["accuracy"]
    assert Classifier.load(tmp_path / "c.safetensors").predict(first) == classifier.predict(first)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "swin"}, "of the family 'swin'.*compute its features elsewhere"),
        ({"num_hidden_layers": 2}, "do not fit the model|are not those"),
        ({"intermediate_size": 16}, "do not fit the model|are not those"),
    ],
)
def test_what_cannot_be_built_is_refused(vit, change, cause):
    (vit / "config.json").write_text(json.dumps(CONFIG | change))
    with pytest.raises(InputError, match=cause):
        embed(np.zeros((16, 16, 3), np.uint8), vit)
