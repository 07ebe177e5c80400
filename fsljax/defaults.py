"""Every setting and its default, which is paper 1's recipe for 5-shot miniImageNet."""

from typing import Any

from ml_collections import ConfigDict
from ml_collections.config_dict import FieldReference, placeholder


def _one_or_several(value: Any) -> FieldReference:
    return FieldReference(value, (type(value), tuple))


def _stage(**settings: Any) -> dict[str, Any]:
    return {
        "epochs": 200,
        "steps_per_epoch": 100,
        "optimizer": "sgd",  # With Nesterov momentum 0.9; or adam.
        "learning_rate": 0.1,
        "weight_decay": 5e-4,  # L2 on every parameter, as PyTorch's.
        "clip_norm": 100.0,  # Of the gradient, far above a sound run's. 0 is off.
        "schedule": "steps",  # Or cosine.
        "milestones": (0.2, 0.4, 0.6, 0.8),  # Shares of the stage at which the rate is multiplied by `decay`.
        "decay": 0.5,
        **settings,
    }


def default_config() -> ConfigDict:
    return ConfigDict(
        {
            "seed": 0,  # Of initial weights, training episodes, augmentation and dropout.
            "data": {
                "root": "",  # A folder, tfds:NAME, demo or demo:SEED.
                "split": "auto",  # Or a benchmark's name, a seed, test (all classes) or a CSV of class,split.
                "image_size": 84,
                "resize": "crop",  # Or squeeze, whole, dinov2.
                "augmentation": "resized_crop",  # Or padded_crop.
                "padding": 8,  # Pixels of black around a padded crop.
                "crop_source": 3.5,  # Resized crops draw on a copy of up to this many times the image size.
                "crop_to_boxes": False,  # CUB only: cut each bird out by its bounding box.
                "images_per_class": 0,  # 0 takes all.
                "feed": "auto",  # Or device, tfdata.
            },
            "semantics": {
                "path": _one_or_several(""),  # .npy, .npz, .csv, GloVe's .zip or .txt, or glove.
                "encoder": _one_or_several(""),  # A sentence encoder on the hub, or its folder.
                "names": "",  # A CSV of class with name, description or both.
                "literal": False,  # Use files of vectors as they are: no scaling, every column, rows by this split.
            },
            "attributes": {"path": ""},  # A CSV by class or by image, for ASL and AGAM.
            "model": {
                "backbone": "resnet12",  # Or conv4, resnet12-512, dinov2.
                "widths": (),  # Other block widths than the backbone's own.
                "pooling": "auto",  # The backbone's usual one; or max, mean, flatten.
                "flip_average": False,  # Outside training, average the features of an image and its mirror image.
                "attention": "none",  # Or asl, agam.
                "head": "combined",
                "alpha": _one_or_several(0.85),  # Of several, validation chooses.
                "temperature": 32.0,
                "precision": "auto",  # bfloat16 on accelerators that have it, else float32; or either.
                "init": "",  # A run's folder, a .safetensors file of ours, or a PyTorch checkpoint.
                "init_parts": "all",  # Or backbone.
                "init_channels": "auto",  # The colour order that a PyTorch checkpoint expects: rgb or bgr.
            },
            "asl": {
                "loss_weight": 1.0,
                "kernels": (3, 5, 7, 9),
                "predictor": True,
                "channel": True,
                "spatial": True,
                "attributes": True,
                "zero_attributes": False,  # Keep the modules, and give them zeros for every attribute.
                "every_block": False,
            },
            "feat": {"balance": 0.1, "balance_temperature": 32.0},
            "bayes": {"semantics": True, "neighbours": True, "covariances": True, "rounds": 3},
            "episode": {
                "way": 5,
                "shot": 5,
                "query": 15,
                "train_way": 0,  # 0 trains at `way`.
                "per_step": 1,  # Over all devices together.
                "shared_norm": False,  # The backbone's batch norm spans a step's episodes, and not each alone.
            },
            "noise": {"kind": "none", "rate": 0.4},  # Kinds: paper, permuted, symmetric, paired, outlier.
            "pretrain": _stage(
                epochs=placeholder(int),  # If unset: 0 with model.init, and default_epochs without.
                default_epochs=500,
                steps_per_epoch=0,  # 0 is one pass over the images.
                batch_size=128,
                milestones=(0.7, 0.8, 0.88, 0.92, 0.96),
                decay=0.1,
                augment=True,
                label_smoothing=0.0,
                validation_episodes=200,  # 1-shot, over all validation classes at once.
            ),
            # Shares of the learning rate, for sample attention and for AM3's α. The paper has 1 for both.
            "head": _stage(attention_share=0.1, mixing_share=1e-3),
            "joint": _stage(
                learning_rate=0.02,
                backbone_learning_rate=0.002,
                augment=False,
                continue_ramp=True,  # DropBlock's rate goes on from where pretraining left it.
            ),
            "validation": {"episodes": 600},
            "eval": {
                "episodes": 10_000,
                "seed": 0,  # Of the test episodes, so that runs with other seeds share them.
                "baseline": "",  # A second head to train by the same recipe, and print beside the first.
                "grad_cam": False,
                "allow_seen_classes": False,  # Test on classes that the weights were trained on.
            },
            "checkpoint_seconds": 60.0,
        }
    ).lock()
