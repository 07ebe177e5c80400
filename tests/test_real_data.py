"""Accuracy on real miniImageNet, against results of the authors' code on the same files."""

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from fsljax import Classifier, audit_labels, evaluate_run, load_config, run_experiment
from fsljax.classify.calibration import calibration_error
from fsljax.evaluation.embedding import embed_split
from fsljax.runs.folder import load_run
from fsljax.runs.inputs import Inputs
from tests.classify.test_classifier import assert_logits_match_evaluation

pytestmark = pytest.mark.real_data


@pytest.fixture(scope="module")
def run(mini, real_data, tmp_path_factory):
    inputs = {
        "data.root": mini,
        "model.init": real_data / "conv4-miniimagenet.pth",
        "semantics.path": real_data / "miniimagenet-glove.npy",
    }

    def run(overrides):
        workdir = tmp_path_factory.mktemp("real")
        return run_experiment(load_config("mini_conv4", inputs | overrides), workdir), workdir

    return run


def test_prototypical_network(run):
    results, workdir = run({"model.head": "proto"})
    assert results["test"]["accuracy"] == pytest.approx(64.5, abs=0.4)
    assert len(results["images_in_two_splits"]) == 7
    assert evaluate_run(workdir, {"episode.shot": 1})["test"]["accuracy"] == pytest.approx(45.6, abs=0.4)
    assert evaluate_run(workdir, {"noise.kind": "paper"})["test"]["accuracy"] == pytest.approx(59.1, abs=0.6)
    assert evaluate_run(workdir, {"noise.kind": "permuted"})["test"]["accuracy"] == pytest.approx(64.5 - 15.4, abs=0.8)


@pytest.mark.parametrize(("shot", "alpha", "least"), [(1, 0.5, 55.0), (5, 0.85, 65.8)])
def test_combined_over_three_seeds(run, shot, alpha, least):
    accuracies = [
        run({"episode.shot": shot, "model.alpha": alpha, "seed": seed})[0]["test"]["accuracy"] for seed in range(3)
    ]
    print(accuracies)
    assert np.mean(accuracies) >= least


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 12))])
def test_combined_does_not_collapse_under_symmetric_noise(run, seed):
    accuracy = run({"noise.kind": "symmetric", "seed": seed})[0]["test"]["accuracy"]
    print(accuracy)
    assert accuracy > 55


def test_sample_attention_learns_to_doubt_wrong_labels(run):
    results, workdir = run({"model.head": "sample_only", "noise.kind": "symmetric"})
    examples = np.load(workdir / results["test"]["details"])
    assert examples["attention"][examples["wrong"]].mean() < examples["attention"][~examples["wrong"]].mean()
    plain = run({"model.head": "proto", "noise.kind": "symmetric"})[0]
    assert results["test"]["accuracy"] >= plain["test"]["accuracy"] + 4


def test_bayesian_head(run):
    results, workdir = run({"model.head": "bayes"})
    assert results["test"]["accuracy"] >= 66.5
    for overrides, least in [
        ({"episode.shot": 1}, 57.0),
        ({"noise.kind": "paper"}, 63.7),
        ({"noise.kind": "symmetric"}, 59.0),
    ]:
        assert evaluate_run(workdir, overrides)["test"]["accuracy"] >= least


@pytest.mark.long
@pytest.mark.parametrize("dirichlet", [0, 2])
@pytest.mark.parametrize("shot", [1, 5])
def test_the_transductive_bayesian_head_leads(run, shot, dirichlet):
    protocol = {"episode.shot": shot, "episode.dirichlet": dirichlet, "eval.episodes": 2000}
    heads = ("bayes_transductive", "bdcspn", "laplacianshot", "tim", "ptmap")
    ours, *others = (run({"model.head": head, **protocol})[0]["test"]["accuracy"] for head in heads)
    assert ours > max(others) + 2


def test_saved_features_give_what_the_images_give(run, real_data, tmp_path):
    _, workdir = run({"model.head": "proto", "eval.episodes": 10})
    finished = load_run(workdir)
    inputs = Inputs(finished.config)
    for split in inputs.dataset.splits:
        features = embed_split(inputs.model, finished.variables, split, keep=True)
        np.savez(tmp_path / f"{split.name}.npz", features=features, labels=np.array(split.classes)[split.labels])
    for head in ("proto", "combined", "bayes"):
        short = {"model.head": head, "head.epochs": 10, "eval.episodes": 1000, "validation.episodes": 100}
        from_images, from_files = run(short)[0], run(short | {"data.root": tmp_path, "model.init": ""})[0]
        assert from_files["test"]["accuracy"] == pytest.approx(from_images["test"]["accuracy"], abs=0.01)


def test_a_combined_run_classifies_folders(run, mini):
    _, workdir = run({"head.epochs": 20})
    assert_logits_match_evaluation(workdir)
    files = {name: sorted((mini / "test" / name).iterdir()) for name in ("n02110341", "n02129165", "n04146614")}
    classifier = Classifier.fit(
        {name: paths[:count] for (name, paths), count in zip(files.items(), (1, 3, 12), strict=True)}, workdir
    )
    right = [
        prediction.label == name for name, paths in files.items() for prediction in classifier.predict(paths[-40:])
    ]
    print(np.mean(right))
    assert np.mean(right) > 0.6


@pytest.mark.hub
def test_dinov2_predicts_and_audits(mini):
    files = {folder.name: sorted(folder.iterdir())[:20] for folder in sorted((mini / "test").iterdir())}
    classifier = Classifier.fit({name: paths[:5] for name, paths in files.items()}, "dinov2")
    predictions = classifier.predict([path for paths in files.values() for path in paths[5:]])
    right = np.array([prediction.label for prediction in predictions]) == np.repeat(list(files), 15)
    error = calibration_error(np.array([prediction.probabilities[0] for prediction in predictions]), right)

    random, names, labels = np.random.RandomState(0), list(files), np.arange(20).repeat(20)
    flipped = random.permutation(400)[:80]
    labels[flipped] = (labels[flipped] + random.randint(1, 20, 80)) % 20
    paths = np.array([str(path) for paths in files.values() for path in paths])
    audit = audit_labels(
        Classifier.fit({name: paths[labels == index].tolist() for index, name in enumerate(names)}, "dinov2")
    )
    doubts, wrong = (
        np.array([image.doubt for image in audit.images]),
        np.isin([image.path for image in audit.images], paths[flipped]),
    )
    auroc = mannwhitneyu(doubts[wrong], doubts[~wrong]).statistic / (80 * 320)
    print(right.mean(), error, auroc)
    assert right.mean() >= 0.92 and error < 0.05 and auroc >= 0.99
