"""Semantic attention's recipe on CIFAR-FS, 5-way 5-shot. The images and GloVe download by themselves.

    python -m fsljax.main --config=cifar_fs

It needs the `tf` extra and a GPU or a TPU. No figure is published, and it has not run on the real data.
"""

from fsljax import recipes


def get_config():
    config = recipes.paper1("cifar_fs", shot=5)
    config.data.update(root="tfds:cifar100", image_size=32)
    config.pretrain.default_epochs = 100
    return config
