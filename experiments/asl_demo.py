"""ASL from scratch on synthetic images with attributes, 5-way 1-shot. It downloads nothing.

    python -m fsljax.main --config=asl_demo
    fsljax reproduce asl_table2 --config=asl_demo

It takes about half a minute on two cores. --config.model.attention=none gives the same head without ASL.
"""

from fsljax import recipes


def get_config():
    config = recipes.asl(shot=1)
    config.data.update(root="demo", image_size=32)
    config.model.widths = (16, 32, 64)
    config.episode.query = 5
    config.joint.update(epochs=4, steps_per_epoch=300, milestones=(0.75,), augment=False)
    config.joint.update(learning_rate=3e-3, backbone_learning_rate=3e-3)
    config.validation.episodes = 300
    config.eval.episodes = 2000
    return config
