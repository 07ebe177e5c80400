"""The Combined model with ResNet-12, 5-way 5-shot on tieredImageNet.

    python -m fsljax.main --config=experiments/tiered_5shot.py --config.data.root=TIEREDIMAGENET

Published: 85.29 ± 0.17. It needs a GPU or a TPU, and has not been run on the real data.
"""

from fsljax import recipes


def get_config():
    return recipes.paper1("tieredimagenet", shot=5)
