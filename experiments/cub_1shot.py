"""ASL with ResNet-12, 5-way 1-shot on CUB-200-2011 with its class attributes.

    python -m fsljax.main --config=experiments/cub_1shot.py --config.data.root=CUB_200_2011

Published: 82.12. It needs a GPU or a TPU, and has not been run at full length.
"""

from fsljax import recipes


def get_config():
    return recipes.asl(shot=1, backbone="resnet12-512")
