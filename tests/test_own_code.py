"""A user's own head and backbone: their settings, their files, and what happens when they are edited."""

import json
import sys

import numpy as np
import pytest

from fsljax import Head, InputError, Scores, embed, load_config, register_head
from fsljax.config import catalog
from fsljax.config.fingerprints import fingerprint
from fsljax.main import main
from tests.helpers import TINY, UNTRAINED, demo_images, write_class_folders

CONFIG = f'''
import flax.linen as nn

import fsljax
from fsljax.models.heads.base import class_means, squared_distances
from parts import signed, squashed


class Mine(fsljax.Head):
    """Nearest mean."""

    scale: float = 1.0
    has_weights = False

    def __call__(self, task, *, train):
        return fsljax.Scores(signed(self.scale * squared_distances(task.query, class_means(task))))


class Coarse(fsljax.Backbone):
    cell: int = 4

    def __call__(self, images, *, train):
        return squashed(nn.avg_pool(images, (self.cell,) * 2, (self.cell,) * 2))


def get_config():
    fsljax.register_head("mine", Mine, {{"scale": fsljax.Setting(1.0, most=9)}})
    fsljax.register_backbone("coarse", Coarse, pooling="max")
    own = {{"model.head": "mine", "model.backbone": "coarse", "model.widths": ()}}
    return fsljax.load_config("demo", {TINY | UNTRAINED} | own)


def get_table():
    from fsljax.tables import Column, Row, Table

    return Table("Mine", [Column("demo", "miniimagenet", get_config(), {{}})], [Row("Mine", {{}})])
'''
PARTS = """
def signed(distances):
    return -distances


def squashed(maps):
    return maps * 1.0
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, own_heads):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/mine.py").write_text(CONFIG)
    (tmp_path / "code/parts.py").write_text(PARTS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    return tmp_path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def train(project, workdir, *flags):
    assert main(["--config=code/mine.py", f"--workdir={workdir}", *flags]) == 0
    return json.loads((project / workdir / "results.json").read_text())


def test_its_settings_are_on_the_command_line_with_their_range(project, capsys):
    results = train(project, "run", "--config.mine.scale=3", "--config.coarse.cell=8")
    assert (results["config"]["mine"], results["config"]["coarse"]) == ({"scale": 3.0}, {"cell": 8})
    assert main(["--config=code/mine.py", "--workdir=run", "--config.mine.scale=3"]) == 2
    assert "coarse.cell is 8 there" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"did you mean mine\.scale"):
        load_config("code/mine.py", {"mine.scales": 2})
    assert main(["--config=code/mine.py", "--config.mine.scale=10"]) == 2
    assert "from 0 to 9" in capsys.readouterr().err


def test_an_edited_head_is_refused_in_its_workdir_and_comments_change_nothing(project, capsys):
    before = train(project, "run")["test"]
    edit(project / "code/mine.py", '"""Nearest mean."""', '"""Prototypes."""\n\n    # A remark.')
    edit(project / "code/parts.py", "    return -distances", '    """Near is high."""\n    return -distances  # So.')
    assert train(project, "run")["test"] == before
    edit(project / "code/parts.py", "return -distances", "return +distances")
    assert main(["--config=code/mine.py", "--workdir=run"]) == 2
    assert "the head's code has changed" in capsys.readouterr().err
    assert train(project, "flipped")["test"]["accuracy"] < 20 < before["accuracy"]


def test_an_edited_head_gets_new_cells_in_a_table(project):
    def measured():
        assert main(["reproduce", "code/mine.py", "--workdir=tables"]) == 0
        record = json.loads((project / "tables/mine.table.json").read_text())
        return record["measured"]["demo"]["cells"]["Mine"]["accuracy"]

    before = measured()
    edit(project / "code/mine.py", "signed(self.scale", "signed(-self.scale")
    assert measured() < 20 < before


def test_an_edited_backbone_gets_new_embeddings_in_a_new_workdir(project):
    before = train(project, "run")["test"]["accuracy"]
    features = embed(image := demo_images(classes=1, each=1).popitem()[1], "run")
    edit(project / "code/parts.py", "maps * 1.0", "maps * 0.0")
    assert train(project, "blind")["test"]["accuracy"] == pytest.approx(20, abs=0.01) != before
    assert features.any() and not embed(image, "blind").any()


def test_predict_takes_the_config_that_registers_the_model(project, capsys):
    train(project, "run")
    write_class_folders(project / "photos", demo_images(classes=2, each=2))
    del catalog.HEADS["mine"], catalog.BACKBONES["coarse"]
    command = ["predict", "--model=run", "--support=photos", "--out=-", "photos"]
    assert main(command) == 2
    assert "pass the --config that registers it" in capsys.readouterr().err
    assert main([*command, "--config=code/mine.py"]) == 0
    assert capsys.readouterr().out.count("photos/") == 4


def test_a_fingerprint_follows_captured_values_and_losses():
    def head(weight, table):
        class Penalised(Head):
            def __call__(self, task, *, train):
                return Scores(task.query @ table, extra_loss=weight * task.query.sum())

        return fingerprint(Penalised())

    assert head(1.0, np.eye(2)) == head(1.0, np.eye(2))
    assert len({head(1.0, np.eye(2)), head(2.0, np.eye(2)), head(1.0, -np.eye(2))}) == 3


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(ValueError, match="built in"):
        register_head("proto", Head)
