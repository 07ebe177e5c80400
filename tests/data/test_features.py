"""Precomputed features as a data set, and as a classifier's support."""

import pickle

import numpy as np
import pytest

from fsljax import Classifier, InputError, evaluate_features, run_experiment
from fsljax.main import main
from tests.helpers import tiny_config

RANDOM = np.random.RandomState(0)
VECTORS = RANDOM.standard_normal((30, 4)).astype(np.float32)
LABELS = np.arange(30).repeat(12)
FEATURES = (VECTORS[LABELS] @ RANDOM.standard_normal((4, 10)) + 2 * RANDOM.standard_normal((360, 10))).astype("f")
NAMES = np.array([f"class {label:02d}" for label in LABELS])
SPLITS = {"train": slice(0, 216), "val": slice(216, 276), "test": slice(276, 360)}


def run(root, workdir, **settings):
    overrides = {key.replace("__", "."): value for key, value in settings.items()}
    return run_experiment(tiny_config({"data.root": root, "model.head": "proto", **overrides}), workdir)


@pytest.fixture
def split_files(tmp_path):
    (root := tmp_path / "features").mkdir()
    for split, rows in SPLITS.items():
        np.savez(root / f"{split}.npz", features=FEATURES[rows], labels=NAMES[rows])
    np.savez(tmp_path / "vectors.npz", **dict(zip(NAMES[::12], VECTORS, strict=True)))
    return root


def test_pickles_by_class_give_what_arrays_give(split_files, tmp_path):
    (root := tmp_path / "pickles").mkdir()
    for name, rows in zip(("base", "val", "novel"), SPLITS.values(), strict=True):
        by_class = {int(label): list(FEATURES[label == LABELS]) for label in np.unique(LABELS[rows])}
        (root / f"{name}_features.plk").write_bytes(pickle.dumps(by_class))
    accuracy = run(split_files, tmp_path / "a")["test"]["accuracy"]
    assert run(root, tmp_path / "b")["test"]["accuracy"] == accuracy > 40
    test = SPLITS["test"]
    assert evaluate_features(FEATURES[test], NAMES[test], shot=2, query=3, episodes=40).accuracy == accuracy


def test_one_file_is_split_by_class(tmp_path, capsys):
    np.savez(tmp_path / "all.npz", features=FEATURES.astype(np.float16), labels=LABELS)
    assert run(tmp_path / "all.npz", tmp_path / "run")["test"]["accuracy"] > 40
    assert main(["inspect", str(tmp_path / "all.npz")]) == 0
    assert "precomputed features" in capsys.readouterr().out


@pytest.mark.parametrize("head", ["combined", "feat", "relation"])
def test_heads_train_on_them(split_files, tmp_path, head):
    results = run(split_files, tmp_path / "run", model__head=head, semantics__path=tmp_path / "vectors.npz")
    assert list(results["stages"]) == ["head"] and np.isfinite(results["test"]["accuracy"])


def test_a_run_on_features_serves_scripts_with_their_own_class_vectors(split_files, tmp_path):
    workdir, test = tmp_path / "run", SPLITS["test"]
    results = run(split_files, workdir, model__head="bayes", semantics__path=tmp_path / "vectors.npz")
    renamed = {"features": FEATURES[test], "labels": LABELS[test], "model": workdir, "query": 3, "episodes": 40}
    assert evaluate_features(**renamed, shot=2, semantics=VECTORS[23:]).accuracy == results["test"]["accuracy"]
    assert evaluate_features(**renamed, shot=0, semantics=VECTORS[23:]).accuracy > 50

    vectors = {str(label): VECTORS[label] for label in range(23, 30)}
    classifier = Classifier.fit((FEATURES[test][::4], LABELS[test][::4]), workdir, semantics=vectors)
    classifier.save(tmp_path / "c.safetensors")
    predictions = Classifier.load(tmp_path / "c.safetensors").predict(FEATURES[test], reject=False)
    assert np.mean([int(prediction.label) for prediction in predictions] == LABELS[test]) > 0.6
    with pytest.raises(InputError, match="features of shape"):
        classifier.predict(FEATURES[:, :3])
    with pytest.raises(InputError, match="width"):
        evaluate_features(**renamed | {"features": FEATURES[test, :3]}, semantics=VECTORS[23:])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": FEATURES, "y": LABELS}, "needs the arrays 'features' and 'labels', and has x, y"),
        ({"features": FEATURES, "labels": LABELS[1:]}, "one for each of 360"),
        (
            {"features": np.where(LABELS[:, None] == 0, np.nan, FEATURES), "labels": LABELS},
            "not numbers for the rows 0",
        ),
        ({"features": FEATURES, "labels": LABELS + 0.5}, "neither whole numbers nor text"),
    ],
)
def test_a_bad_file_is_named(tmp_path, arrays, cause):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        run(tmp_path / "bad.npz", tmp_path / "run")
