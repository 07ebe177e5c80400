"""All three stages on synthetic images, with PN beside Combined. It downloads nothing.

    python -m fsljax.main --config=demo

It takes about a minute on two cores. --config.data.root=demo:7 draws other classes and images.
"""

from fsljax import default_config


def get_config():
    config = default_config()
    config.data.update(root="demo", image_size=32)
    config.model.update(backbone="conv4", widths=(32, 32, 64, 64), alpha=0.5, temperature=8.0)
    config.episode.update(shot=2, query=8)
    config.pretrain.update(default_epochs=8, batch_size=60, optimizer="adam", learning_rate=3e-3, augment=False)
    config.pretrain.validation_episodes = 20
    config.head.epochs = 20
    config.joint.update(epochs=2, steps_per_epoch=50)
    config.validation.episodes = 300
    config.eval.update(episodes=2000, baseline="proto")
    return config
