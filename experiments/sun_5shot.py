"""ASL with Conv-4, 5-way 5-shot on SUN Attribute with attributes for each image.

    python -m fsljax.main --config=experiments/sun_5shot.py --config.data.root=SUN

Published: 80.91. It needs a GPU or a TPU, and has not been run on the real data.
"""

from fsljax import recipes


def get_config():
    return recipes.asl(shot=5)
