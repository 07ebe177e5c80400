"""PN, ASL and AGAM from scratch on CUB, then two semantic heads on PN's backbone. Sized for a CPU.

    fsljax reproduce cub_conv4 --config.data.root=CUB_200_2011 --config.data.crop_to_boxes=True

Each of the first four rows trains Conv-4 on 12,000 episodes, a fifth of ASL's recipe. docs/results.md has the
accuracies and the cost.
"""

from fsljax import recipes
from fsljax.tables import Column, Row, Table

PN_TEMPERATURE = 64.0  # Chosen on validation. The attention's gates shrink the features, which does the same for ASL.


def frozen_backbone(config, benchmark):
    config.joint.epochs = 0
    config.head.epochs = 200
    config.model.temperature = PN_TEMPERATURE
    recipes.choose_alpha(config, benchmark)


def get_table():
    recipe = recipes.asl(shot=1)
    recipe.joint.update(epochs=12, milestones=(0.75,))
    plain = {"model.attention": "none"}
    rows = [
        Row("PN", {**plain, "model.temperature": PN_TEMPERATURE}, "51.31"),
        Row("ASL", {"model.attention": "asl"}, "74.82"),
        Row("ASL without attributes", {"asl.attributes": False}),
        Row("AGAM", {"model.attention": "agam"}, "75.87", recipes.four_episodes_a_step),
        Row("Combined on PN's backbone", {**plain, "model.head": "combined"}, "", frozen_backbone, backbone_of="PN"),
        Row("Bayesian head on PN's backbone", {**plain, "model.head": "bayes"}, "", frozen_backbone, backbone_of="PN"),
    ]
    note = (
        "Published figures are from Chen et al. (2022) and Huang et al. (2021): 50,000 to 60,000 episodes, "
        "images not cropped to their boxes, and test episodes that are not random."
    )
    return Table("CUB with Conv-4, 5-way", [Column("CUB 1-shot", "cub", recipe, {"episode.shot": 1})], rows, note)
