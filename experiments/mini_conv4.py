"""The Combined head on a frozen Conv-4, 5-way 5-shot on miniImageNet. Sized for a CPU.

    python -m fsljax.main --config=experiments/mini_conv4.py --config.data.root=MINIIMAGENET \
        --config.model.init=CONV4.pth

Without weights it first pretrains for ten epochs (docs/pretraining.md). For 1-shot, add
--config.episode.shot=1 --config.model.alpha=0.5. docs/results.md has the accuracies and the cost.
"""

from fsljax import recipes


def get_config():
    config = recipes.paper1("miniimagenet", shot=5)
    config.model.update(backbone="conv4", alpha=0.85)
    config.data.augmentation = "padded_crop"
    config.pretrain.update(default_epochs=10, optimizer="adam", learning_rate=3e-3, schedule="cosine")
    config.joint.update(epochs=0, optimizer="adam", learning_rate=1e-3, backbone_learning_rate=1e-4, weight_decay=0.0)
    return config
