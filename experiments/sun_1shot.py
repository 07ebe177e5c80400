"""ASL with Conv-4, 5-way 1-shot on SUN Attribute with attributes for each image.

    python -m fsljax.main --config=experiments/sun_1shot.py --config.data.root=SUN

Published: 66.17. It needs a GPU or a TPU, and has not been run on the real data.
"""

from fsljax import recipes


def get_config():
    return recipes.asl(shot=1)
