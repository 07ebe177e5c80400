import csv
import json
import re

import numpy as np
import pytest

from fsljax import load_config
from fsljax.config.files import call_in_file
from fsljax.config.loading import resolve
from fsljax.main import main
from fsljax.tables import cell_config
from tests.helpers import ROOT, TINY, UNTRAINED, assert_same_weights, demo_images, flags, write_class_folders

TABLE = """
from fsljax import recipes
from fsljax.tables import Row, Table

def get_table():
    rows = [
        Row("PN <1> & co", {"model.head": "proto"}, "1 ± 0.1 | 2 ± 0.2 | 3 | 4"),
        Row("Cited", None, "9.5 | 9.6"),
        Row("Combined", {"model.head": "combined"}, adjust=recipes.choose_alpha),
    ]
    return Table("A_table", recipes.paper1_columns("miniimagenet", "tieredimagenet"), rows)
"""
SHORT = {key: value for key, value in TINY.items() if not key.startswith(("joint.", "eval.baseline"))} | {
    "joint.epochs": 0
}


@pytest.mark.parametrize(
    "name", [path.stem for path in sorted(ROOT.glob("experiments/*.py")) if "def get_table" in path.read_text()]
)
def test_every_cell_of_a_shipped_table_is_a_valid_config(name):
    table = call_in_file(name, "get_table", "")
    for row in table.rows:
        assert row.published.count("|") < len(table.columns)
        for column in table.columns if row.settings is not None else ():
            resolve(cell_config(column, row, None, {}))


def test_rows_follow_their_own_recipes():
    def config(name, label, column, overrides=None):
        table = call_in_file(name, "get_table", "")
        row = next(row for row in table.rows if row.label == label)
        return resolve(cell_config(table.columns[column], row, None, overrides or {}))

    scratch = config("table2", "PN without pretraining", 0, {"model.init": "w.pth"})
    assert (scratch.pretrain.epochs, scratch.joint.epochs, scratch.model.init) == (0, 400, "")
    feat = config("table4", "FEAT", 1)
    assert (feat.model.temperature, feat.feat.balance_temperature, feat.joint.backbone_learning_rate) == (32, 64, 2e-4)
    assert config("table3", "FEAT", 0, {"joint.epochs": 0}).head.epochs == 200
    agam = config("asl_table1", "AGAM", 0)
    assert agam.joint.epochs * agam.joint.steps_per_epoch * agam.episode.per_step == 50_000
    assert agam.episode.shared_norm and len(load_config("mini_1shot").model.alpha) == 5
    assert config("table1", "Combined", 0, {"model.alpha": 0.4}).model.alpha == 0.4


def test_a_table_and_its_report(tmp_path, capsys, messages, monkeypatch):
    (tmp_path / "mine.py").write_text(TABLE, encoding="utf-8")
    overrides = flags(SHORT | {"noise.kind": "paired", "model.head": "am3", "feat.balance": 1})
    command = [
        "reproduce",
        f"{tmp_path}/mine.py",
        "--config=demo",
        f"--workdir={tmp_path}",
        "--columns=5-shot",
        "--seeds=2",
        *overrides,
    ]
    assert main(command) == 0
    assert [line.split()[1] for line in messages if "no effect" in line] == ["model.head", "feat.balance"]
    assert sum(line.startswith("pretrain epoch 2/2") for line in messages) == 2  # Once a seed, for both rows.
    printed = capsys.readouterr().out
    assert "Cited (published only)" in printed and "the synthetic demo, not miniImageNet" in printed

    cells = json.loads((tmp_path / "mine.table.json").read_text())["measured"]["miniImageNet 5-shot"]["cells"]
    results = {
        row: [
            (tmp_path / run, json.loads((tmp_path / run / "results.json").read_text())["test"]) for run in cell["runs"]
        ]
        for row, cell in cells.items()
    }
    assert len({test["episodes_id"] for runs in results.values() for _, test in runs}) == 1
    plain, combined = (
        np.array([np.load(run / test["details"])["accuracies"] for run, test in runs]) for runs in results.values()
    )
    assert cells["Combined"]["gain"] == pytest.approx(100 * (combined - plain).mean(), abs=1e-4)
    by_episode, by_seed = (100 * (combined - plain).mean(axis) for axis in (0, 1))
    interval = np.hypot(1.96 * by_episode.std() / np.sqrt(40), 12.7062 * np.ptp(by_seed) / 2)
    assert cells["Combined"]["gain_ci95"] == pytest.approx(interval, abs=1e-3)

    monkeypatch.delattr("fsljax.runs.experiment.Experiment.run")
    assert main(command) == 0 and capsys.readouterr().out == printed

    assert main(["report", str(tmp_path)]) == 0
    page = (tmp_path / "report/index.html").read_text(encoding="utf-8")
    assert "PN &lt;1&gt; &amp; co" in page and f"{cells['Combined']['accuracy']:.2f}" in page
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data"] * 3  # Curves, and Figures 3 and 4.
    assert r"PN <1> \& co" in (tmp_path / "report/mine.tex").read_text(encoding="utf-8").replace(
        r"\textless{}", "<"
    ).replace(r"\textgreater{}", ">")
    lines = list(csv.DictReader((tmp_path / "report/mine.csv").read_text(encoding="utf-8").splitlines()))
    assert (lines[1]["published"], float(lines[1]["accuracy"])) == (
        "2 ± 0.2",
        pytest.approx(100 * plain.mean(), abs=1e-3),
    )


def test_a_row_can_start_from_another_rows_backbone(tmp_path):
    second = 'Row("Cosine", {"model.head": "cosine"}, backbone_of="PN <1> & co")'
    (tmp_path / "mine.py").write_text(re.sub(r'Row\("Combined".*\)', second, TABLE), encoding="utf-8")
    options = ["--config=demo", f"--workdir={tmp_path}", "--columns=1-shot", *flags(SHORT)]
    options.remove("--config.pretrain.epochs=2")
    assert main(["reproduce", f"{tmp_path}/mine.py", *options, "--config.pretrain.default_epochs=2"]) == 0
    (first,), (second,) = tmp_path.glob("runs/proto-*"), tmp_path.glob("runs/cosine-*")
    assert json.loads((second / "results.json").read_text())["stages"] == {}
    assert_same_weights(first, second)


def test_the_report_of_an_asl_run_has_grad_cam_and_attributes_by_name(tmp_path, capsys):
    short = TINY | UNTRAINED | {"joint.epochs": 1}
    assert main(["--config=asl_demo", f"--workdir={tmp_path}", *flags(short)]) == 0
    assert re.search(r"^  ASL +\d", capsys.readouterr().out, re.MULTILINE)
    assert main(["report", str(tmp_path)]) == 0
    (details,) = tmp_path.glob("evaluations/*.npz")
    examples, page = np.load(details), (tmp_path / "report/index.html").read_text(encoding="utf-8")
    assert examples["heat"].shape == (5, 4, 4) and examples["heat"].max() > 0
    strongest = examples["predicted_attributes"][0].argmax()
    assert 'alt="Grad-CAM"' in page and f"<td>{examples['attribute_names'][strongest]} " in page


def test_inspect(tmp_path, capsys):
    root = write_class_folders(tmp_path / "own", demo_images(classes=6, each=3))
    assert main(["inspect", str(root), f"--out={tmp_path}/sheet.png"]) == 0
    assert "val: 2 classes, 6 images, 3 to 3 a class, median size 32×32" in capsys.readouterr().out
    assert (tmp_path / "sheet.png").read_bytes().startswith(b"\x89PNG")
