"""Our best guess for miniImageNet with ResNet-12: what won on the validation classes at Conv-4's size.

    python -m fsljax.main --config=experiments/mini_best.py --config.data.root=MINIIMAGENET

One run serves every way and shot, through `fsljax evaluate`. It needs a GPU or a TPU, and has not been run at
full length. docs/pretraining.md has the trials, and says which settings they leave open.
"""

from fsljax import recipes


def get_config():
    config = recipes.paper1("miniimagenet", shot=5)
    config.data.augmentation = "padded_crop"
    config.pretrain.update(default_epochs=100, schedule="cosine")
    config.model.update(head="bayes", flip_average=True)
    return config
