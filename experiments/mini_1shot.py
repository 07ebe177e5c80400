"""The Combined model with ResNet-12, 5-way 1-shot on miniImageNet.

    python -m fsljax.main --config=experiments/mini_1shot.py --config.data.root=MINIIMAGENET

Published: 69.76 ± 0.21. It needs a GPU or a TPU, and has not been run at full length.
"""

from fsljax import recipes


def get_config():
    return recipes.paper1("miniimagenet", shot=1)
