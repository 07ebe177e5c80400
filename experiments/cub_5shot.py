"""ASL with ResNet-12, 5-way 5-shot on CUB-200-2011 with its class attributes.

    python -m fsljax.main --config=experiments/cub_5shot.py --config.data.root=CUB_200_2011

Published: 89.65. It needs a GPU or a TPU, and has not been run at full length.
"""

from fsljax import recipes


def get_config():
    return recipes.asl(shot=5, backbone="resnet12-512")
