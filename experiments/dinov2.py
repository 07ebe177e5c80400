"""A semantic head on the frozen DINOv2-small, for `fsljax predict --model`.

    python -m fsljax.main --config=dinov2 --config.data.root=CLASS_FOLDERS --workdir=runs/mine

It needs 15 classes or more, and 10 images in each. DINOv2 has seen ImageNet, so its
accuracy on the benchmarks is not comparable with the papers'.
"""

from fsljax import default_config


def get_config():
    config = default_config()
    config.data.update(image_size=224, resize="dinov2")
    config.semantics.encoder = "all-mpnet-base-v2"
    config.model.update(backbone="dinov2", head="bayes")
    config.episode.query = 5
    config.joint.epochs = 0
    return config
