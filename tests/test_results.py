"""A figure is a result only if the model earned it, on classes that it has not seen."""

import json
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import fsljax
from fsljax import InputError, evaluate_features, evaluate_run, run_experiment, write_report
from fsljax.config import catalog
from fsljax.data import benchmarks
from fsljax.main import main
from fsljax.runs.inputs import Inputs
from tests.data.test_layouts import dump
from tests.helpers import TINY, UNTRAINED, demo_images, flags, tiny_config, weights_of, write_class_folders
from tests.pth_writer import write_pth
from tests.test_parity import draw_weights, read_case

PN = UNTRAINED | {"model.head": "proto"}


def accuracy_of(logits_for, monkeypatch):
    class Blind(fsljax.Head):
        has_weights = False

        def __call__(self, task, *, train):
            return fsljax.Scores(logits_for(len(task.query)))

    monkeypatch.setitem(catalog.HEADS, "blind", catalog.HeadEntry(lambda config: Blind()))
    return evaluate_features(np.eye(200), np.arange(200) // 20, head="blind", episodes=2000).accuracy


def test_a_head_that_ignores_the_images_scores_chance(monkeypatch):
    in_class_order = accuracy_of(lambda count: jnp.eye(5).repeat(count // 5, axis=0), monkeypatch)
    assert in_class_order == pytest.approx(20, abs=0.6)


@pytest.mark.parametrize("row", [[0, 1, np.nan, 0, 0], [np.inf] * 5, [-np.inf] * 5])
def test_logits_that_are_not_numbers_are_an_error(monkeypatch, row):
    with pytest.raises(InputError, match="NaN or infinite in 2,000 of 2,000 episodes"):
        accuracy_of(lambda count: jnp.zeros((count, 5)).at[3].set(jnp.array(row)), monkeypatch)


def test_minus_infinity_may_rule_out_a_class(monkeypatch):
    assert accuracy_of(lambda count: jnp.zeros((count, 5)).at[:, 0].set(-jnp.inf), monkeypatch) == pytest.approx(20)


def test_initial_weights_remember_their_training_classes(tiny_run, tmp_path):
    seen = PN | {"data.root": write_class_folders(tmp_path / "seen", demo_images("train")), "data.split": "test"}
    run_experiment(tiny_config(PN | {"model.init": tiny_run / "pretrain"}), tmp_path / "child")
    copied = shutil.copy(tiny_run / "weights.safetensors", tmp_path / "copied.safetensors")
    for init in (tiny_run, tiny_run / "head", copied, tmp_path / "child"):
        config = tiny_config(seen | {"model.init": init, "model.init_parts": "backbone"})
        with pytest.raises(InputError, match=r"model\.init were trained on the test classes"):
            run_experiment(config, tmp_path / "run")
    with pytest.raises(InputError, match="the run was trained on the test classes"):
        evaluate_run(tmp_path / "child", {key: seen[key] for key in ("data.root", "data.split")})
    config.eval.allow_seen_classes = True
    assert run_experiment(config, tmp_path / "run")["test"]["episodes"] == 40


@pytest.fixture
def conv4(tmp_path):
    """A checkpoint without its classifier."""
    tensors = {name: values for name, values in draw_weights(read_case("asl-conv4")).items() if "encoder" in name}
    return PN | {"model.init": write_pth(tmp_path / "w.pth", tensors), "model.widths": ()}


def test_feats_tiered_copy_is_known_by_its_counts_and_gets_its_colours(tmp_path, conv4):
    for split, names in benchmarks.classes_of("tieredimagenet").items():
        np.savez(tmp_path / f"{split}_images.npz", images=np.zeros((5 * len(names), 16, 16, 3), np.uint8))
        dump(tmp_path / f"{split}_labels.pkl", {"labels": list(range(len(names))) * 5})
    config = tiny_config(conv4 | {"data.root": tmp_path})
    assert run_experiment(config, tmp_path / "run")["data"]["benchmark"] == "tieredimagenet"
    assert weights_of(tmp_path / "run")["constants/backbone/pixels/mean"] / 255 == pytest.approx([0.406, 0.456, 0.485])
    dump(tmp_path / "val_labels.pkl", {"labels": [0] * 5 * 97})
    assert Inputs(config).dataset.benchmark is None


def test_a_checkpoint_is_tested_on_a_folder_of_test_classes_alone(tmp_path, conv4):
    inputs = conv4 | {"data.root": write_class_folders(tmp_path / "own", demo_images()), "data.split": "test"}
    results = run_experiment(tiny_config(inputs), tmp_path / "run")
    assert "val" not in results and f"{results['test']['accuracy']:.2f}" in write_report(tmp_path / "run").read_text()
    with pytest.raises(InputError, match=r"training needs a train split.*--config\.joint\.epochs=0"):
        run_experiment(tiny_config(inputs | {"joint.epochs": 1}), tmp_path / "other")


def test_validation_takes_the_way_that_its_classes_allow(tmp_path):
    for split, classes in {"train": 6, "val": 3, "test": 6}.items():
        write_class_folders(tmp_path / "own" / split, demo_images(split, classes))
    results = run_experiment(tiny_config(PN | {"data.root": tmp_path / "own", "episode.way": 6}), tmp_path / "run")
    assert results["val"]["way"] == 3 and "6way" in results["test"]["details"]


@pytest.mark.parametrize("count", [2, 3, 14])
def test_too_few_class_folders_get_advice_that_works(tmp_path, count):
    root = write_class_folders(tmp_path / "own", demo_images(classes=count))
    with pytest.raises(InputError, match=rf"the data's {count} classes.*at least 15.*fsljax predict"):
        run_experiment(tiny_config(PN | {"data.root": root}), tmp_path / "run")


def test_runs_inside_the_data_are_no_classes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(write_class_folders(tmp_path, demo_images(classes=15)))
    command = ["--config=demo", *flags(TINY | PN | {"data.root": ".", "eval.grad_cam": True})]
    assert main(command) == 0
    (results,) = tmp_path.glob("runs/*/results.json")
    first = json.loads(results.read_text())["test"]
    assert list(write_report(results.parent).parent.glob("*.png"))
    assert main(command) == 0 and json.loads(results.read_text())["test"] == first
    assert main([*command, "--workdir=."]) == 2 and "would count as classes" in capsys.readouterr().err


@pytest.mark.parametrize("command", [["--config=demo"], ["reproduce", "table7"]])
def test_a_bucket_is_refused_and_makes_no_folder(tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    assert main([*command, "--workdir=gs://bucket/run"]) == 2
    assert "is a URL" in capsys.readouterr().err and not list(Path().iterdir())
