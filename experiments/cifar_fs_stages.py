"""Semantic attention's stages with ResNet-12 on CIFAR-FS, shortened. All rows share one pretraining.

    fsljax reproduce cifar_fs_stages                                  # downloads CIFAR-100, with the `tf` extra
    fsljax reproduce cifar_fs_stages --config.data.root=CIFAR100      # its class folders

On two cores, its 18,000 steps of pretraining take 1 to 2 seconds each. It has not run to its end.
"""

from fsljax import recipes
from fsljax.tables import Column, Row, Table


def recipe(shot):
    config = recipes.paper1("cifar_fs", shot)
    config.data.update(root="tfds:cifar100", image_size=32, augmentation="padded_crop", padding=4)
    config.semantics.encoder = "all-mpnet-base-v2"
    config.pretrain.update(default_epochs=60, schedule="cosine")
    config.joint.epochs = 20
    return config


def get_table():
    frozen = {"joint.epochs": 0}
    rows = [
        Row("MetaOptNet", None, "72.0 | 84.2"),
        Row("RFS", None, "73.9 | 86.9"),
        Row("Rizve et al.", None, "77.87 | 89.74"),
        Row("PN", {**frozen, "model.head": "proto"}),
        Row("AM3", {**frozen, "model.head": "am3"}),
        Row("Sample attention", {**frozen, "model.head": "sample"}),
        Row("Feature attention", {**frozen, "model.head": "feature"}),
        Row("Combined", {**frozen, "model.head": "combined"}),
        Row("Combined, on four augmented copies", {**frozen, "model.head": "combined", "head.copies": 4}),
        Row("Bayesian head", {**frozen, "model.head": "bayes"}),
        Row("Combined, with the joint stage", {"model.head": "combined"}),
        Row("Combined, with the joint stage alone", {"model.head": "combined", "head.epochs": 0}),
    ]
    columns = [Column(f"CIFAR-FS {shot}-shot", "cifar_fs", recipe(shot), {"episode.shot": shot}) for shot in (1, 5)]
    return Table(
        "CIFAR-FS with ResNet-12, 5-way", columns, rows, "Published figures are with ResNet-12, fully trained."
    )
