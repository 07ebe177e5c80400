"""Files written by each format version. They are never regenerated."""

import json
import shutil

import numpy as np
import pytest

from fsljax import Classifier, InputError, default_config, evaluate_run, run_experiment
from fsljax.config.loading import flatten, from_record, with_overrides
from fsljax.config.migrations import in_format_1
from fsljax.reports.report import write_report
from fsljax.runs.provenance import classes_seen_by
from tests.helpers import ROOT, assert_same_weights


@pytest.fixture(params=sorted(path.name for path in (ROOT / "tests/stored").iterdir()))
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(ROOT / "tests/stored" / request.param, tmp_path / "stored"))
    return folder


def test_a_finished_run_opens_whole(stored):
    results = json.loads((stored / "finished/results.json").read_text())
    assert evaluate_run("finished")["test"]["accuracy"] == pytest.approx(results["test"]["accuracy"], abs=0.5)
    assert f"{results['test']['accuracy']:.2f}" in write_report(stored / "finished").read_text(encoding="utf-8")


def test_a_stopped_run_resumes(stored, messages):
    run_experiment(from_record(json.loads((stored / "stopped/run.json").read_text())["config"]), "stopped")
    assert any("resuming at step" in line for line in messages)
    assert_same_weights(stored / "stopped", stored / "finished", tolerance=1e-4)


@pytest.mark.parametrize("stored", ["v1"], indirect=True)
def test_a_stopped_run_keeps_its_defaults_under_a_command_that_now_has_others(stored):
    config = from_record(json.loads((stored / "stopped/run.json").read_text())["config"])
    defaults = flatten(default_config())
    today = with_overrides(config, {key: defaults[key] for key in in_format_1() if not key.startswith("data.image")})
    for _ in range(2):  # The first run rewrites the record.
        run_experiment(today, "stopped")
    assert_same_weights(stored / "stopped", stored / "finished", tolerance=1e-4)
    with pytest.raises(InputError, match=r"another config \(head\.learning_rate"):
        run_experiment(with_overrides(today, {"head.learning_rate": 0.07}), "stopped")


def test_a_runs_weights_still_know_their_training_classes(stored):
    for init in ("finished", "finished/pretrain", "finished/head/weights.safetensors"):
        assert classes_seen_by(init) == {"train0", "train1", "train2"}


def test_a_classifier_predicts_as_it_did(stored):
    predictions = Classifier.load("classifier.safetensors").predict("images", top=2)
    expected = json.loads((stored / "predictions.json").read_text())
    assert [prediction.labels for prediction in predictions] == [labels for labels, _ in expected]
    np.testing.assert_allclose([p.probabilities for p in predictions], [chances for _, chances in expected], atol=1e-3)
