"""The joint stage on miniImageNet, from a pretrained Conv-4. Sized for a CPU.

    fsljax reproduce mini_joint --config.data.root=MINIIMAGENET --config.model.init=CONV4.pth

Each row takes 5,000 joint steps, a quarter of FEAT's recipe, and about 40 minutes of one core.
"""

from fsljax import load_config, recipes
from fsljax.tables import Column, Row, Table


def get_table():
    recipe = load_config("mini_conv4", {"joint.epochs": 10, "joint.steps_per_epoch": 500})
    rows = [
        Row("PN, 5-shot", {"model.head": "proto", "model.temperature": 16.0}, "71.33"),
        Row("FEAT, 5-shot", {"model.head": "feat"}, "71.61", recipes.use_feat),
        Row("Combined, 5-shot", {"model.head": "combined"}),
        Row("Combined, 1-shot", {"episode.shot": 1, "model.alpha": 0.5}, against="Combined, 1-shot"),
    ]
    note = "Published figures are FEAT's (Ye et al., 2020), on the original photographs. At 1-shot its PN has 52.61."
    return Table("miniImageNet with Conv-4, 5-way", [Column("miniImageNet", "miniimagenet", recipe, {})], rows, note)
