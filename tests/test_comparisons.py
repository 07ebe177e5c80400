"""What a paper needs beside its own method: baselines, protocols, sweeps and tables. All on synthetic features."""

import csv
import json
import re
import shutil
import subprocess

import numpy as np
import pytest

import fsljax
from fsljax import Classifier, InputError, evaluate_features, evaluate_run, run_experiment, write_report
from fsljax.config import catalog
from fsljax.config.building import build_model
from fsljax.config.loading import from_record
from fsljax.evaluation.intervals import estimate_over_seeds
from fsljax.main import main
from fsljax.models.heads.base import class_means, squared_distances
from fsljax.reports.grids import to_grid, to_latex
from tests.helpers import TINY, flags, tiny_config

LABELS = np.arange(30).repeat(12)


def features(seed=0):
    random = np.random.RandomState(seed)
    return (random.randn(30, 8)[LABELS] + random.randn(len(LABELS), 8) + 2).astype("f")


@pytest.fixture(scope="module")
def on_features(tmp_path_factory):
    np.savez(path := tmp_path_factory.mktemp("features") / "home.npz", features=features(), labels=LABELS)
    return {"data.root": path, "pretrain.epochs": 0}


@pytest.fixture(scope="module")
def tim_run(on_features, tmp_path_factory):
    settings = {"model.head": "tim", "tim.learning_rate": (3.0, 0.01), "tim.scale": 10, "tim.steps": 10}
    run_experiment(tiny_config(on_features | settings), workdir := tmp_path_factory.mktemp("tim"))
    return workdir


@pytest.fixture
def run(tim_run, tmp_path):
    return shutil.copytree(tim_run, tmp_path / "run")


def test_validation_chooses_among_a_baselines_settings(run):
    results = json.loads((run / "results.json").read_text())
    stage = results["stages"]["head"]
    assert stage["settings"].keys() == {"learning_rate", "confidence", "balance"}
    assert stage["settings"]["learning_rate"] == 0.01 and stage["val_accuracy"] == pytest.approx(
        results["val"]["accuracy"]
    )
    assert results["transductive"] and evaluate_run(run)["test"] == results["test"]
    assert "tim †" in write_report(run).read_text(encoding="utf-8")


def test_a_classifier_never_uses_a_transductive_head(run, messages):
    classifier = Classifier.fit((features()[:36], LABELS[:36]), run)
    assert any("because it is transductive" in line for line in messages)
    assert classifier.predict(features()[:9])[0].probabilities == pytest.approx(
        classifier.predict(features()[0])[0].probabilities
    )
    with pytest.raises(InputError, match="cannot be used, because it is transductive"):
        Classifier.fit((features()[:36], LABELS[:36]), run, head="run")


def test_a_head_that_peeks_at_other_queries_must_say_so(own_heads):
    class Peeking(fsljax.Head):
        has_weights = False

        def __call__(self, task, *, train):
            return fsljax.Scores(-squared_distances(task.query - 0.1 * task.query.mean(0)[None], class_means(task)))

    class Declared(Peeking):
        is_transductive = True

    fsljax.register_head("peeking", Peeking)
    fsljax.register_head("declared", Declared)
    with pytest.raises(InputError, match=r"depend on the other queries.*is_transductive = True"):
        evaluate_features(features(), LABELS, head="peeking", query=3, episodes=10)
    assert evaluate_features(features(), LABELS, head="declared", query=3, episodes=10).accuracy > 50


def test_ones_own_head_may_have_a_baselines_name_and_is_never_mistaken_for_it(own_heads):
    with pytest.raises(InputError, match="not the built-in one: pass the --config"):
        from_record({"model": {"head": "tim"}})

    class Mine(fsljax.Head):
        steps: int = 7

    too_early = tiny_config({"model.head": "tim"})
    fsljax.register_head("tim", Mine)
    assert build_model(tiny_config({"model.head": "tim"})).head.steps == 7
    with pytest.raises(InputError, match="register yours before"):
        build_model(too_early)
    assert catalog.HEADS["tim"].from_user and from_record({"model": {"head": "tim"}}).model.head == "tim"


def test_written_episodes_give_another_program_and_fsljax_the_same_accuracies(on_features, tmp_path, capsys):
    varying = {"episode.most_way": 6, "episode.shot": 1, "episode.most_shot": 3, "episode.dirichlet": 2}
    results = run_experiment(tiny_config(on_features | varying | {"model.head": "proto"}), tmp_path / "run")
    assert main(["episodes", f"{tmp_path}/run", f"--out={tmp_path}/e.csv"]) == 0
    lines, accuracies = list(csv.DictReader((tmp_path / "e.csv").read_text().splitlines())), []
    for number in range(40):
        (shots, given), (queries, truth) = (
            map(
                np.array,
                zip(
                    *(
                        (features()[int(line["filename"].split("/")[1])], line["label"])
                        for line in lines
                        if (line["episode"], line["role"]) == (str(number), role)
                    ),
                    strict=True,
                ),
            )
            for role in ("support", "query")
        )
        classes = np.unique(given)
        means = np.array([shots[given == label].mean(0) for label in classes])
        accuracies.append((classes[((queries[:, None] - means) ** 2).sum(-1).argmin(1)] == truth).mean())
    np.testing.assert_allclose(np.load(tmp_path / "run" / results["test"]["details"])["accuracies"], accuracies, 1e-6)

    assert (
        main(["evaluate", f"{tmp_path}/run", f"--config.eval.episodes_file={tmp_path}/e.csv", "--config.eval.seed=1"])
        == 0
    )
    printed = capsys.readouterr()
    assert "5 to 6-way 1 to 3-shot with imbalanced queries, 40 test" in printed.out
    assert f"{results['test']['accuracy']:.2f}" in printed.out and "eval.seed has no effect" in printed.err
    for precious in (on_features["data.root"], tmp_path / "run/results.json"):
        assert main(["episodes", f"{tmp_path}/run", f"--out={precious}"]) == 2
        assert "would overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"episode.most_way": 3}, "is under episode.way=5"),
        ({"episode.most_way": 7}, "too few for 7-way episodes: lower episode.most_way"),
        ({"episode.most_shot": 10}, "needs 13 images a class"),
        ({"episode.most_shot": 5, "noise.kind": "paper"}, "noise needs episodes of one size"),
        ({"eval.episodes_file": "missing.csv"}, "does not exist"),
    ],
)
def test_impossible_protocols_are_refused(tim_run, overrides, message):
    with pytest.raises(InputError, match=message):
        evaluate_run(tim_run, overrides)


def test_a_test_on_other_data_is_in_the_report(run, tmp_path):
    np.savez(tmp_path / "abroad.npz", features=features(1)[:72], labels=LABELS[:72] + 100)
    abroad = evaluate_run(run, {"data.root": tmp_path / "abroad.npz", "data.split": "test"})["test"]
    page = write_report(run).read_text(encoding="utf-8")
    assert "abroad.npz, 5-way 2-shot, data.split=test" in page and f"{abroad['accuracy']:.2f} ±" in page
    assert "trained on home.npz" in page and str(tmp_path) not in page


def test_a_sweep_pairs_its_rows_and_shares_its_runs(on_features, tmp_path, capsys):
    over = ["--over=model.head=proto,cosine", "--over=episode.shot=1,2", "--over=model.alpha=(0.1,0.2),0.3"]
    settings = {key: value for key, value in (TINY | on_features).items() if key.startswith(("data.r", "e", "v"))}
    command = ["sweep", "--config=demo", f"--workdir={tmp_path}", "--seeds=2", *flags(settings)]
    assert main([*command, *over]) == 0
    printed = capsys.readouterr()
    assert "model.alpha has no effect" in printed.err and "episode.shot=2: validation" in printed.out
    assert len(list(tmp_path.glob("runs/*"))) == 2 * 2 * 2
    (path,) = tmp_path.glob("sweep-*.table.json")
    cells = json.loads(path.read_text())["measured"]["episode.shot=2"]["cells"]
    plain, cosine = cells["model.head=proto, model.alpha=(0.1,0.2)"], cells["model.head=cosine, model.alpha=0.3"]
    assert len(cells) == 4 and cosine["gain"] == pytest.approx(cosine["accuracy"] - plain["accuracy"], abs=1e-4)
    for wrong, message in [
        ("episode.shot", "has no values"),
        ("episode.shots=1,2", "did you mean"),
        ("seed=" + "1," * 600 + "1", "at most 1,000"),
    ]:
        assert main([*command, f"--over={wrong}"]) == 2 and message in capsys.readouterr().err


def test_an_interval_includes_the_spread_between_seeds():
    episodes = np.tile([-0.1, 0.1], 5000)
    assert estimate_over_seeds(np.array([0.648 + episodes] * 3)).ci95 == pytest.approx(0.196)
    spread = estimate_over_seeds(np.array([mean + episodes for mean in (0.648, 0.646, 0.634)]))
    assert spread.ci95 == pytest.approx(np.hypot(0.196, 4.303 * 0.7572 / 3**0.5), abs=1e-3)


def latex_table():
    accuracies = {r"$\alpha_1$ & 5%": 60.0, "[b] a_b": 61.0, "TIM": 62.0, "PT-MAP": 63.0}
    cells = {label: {"accuracy": value, "ci95": 0.2, "transductive": value > 61} for label, value in accuracies.items()}
    rows = [{"label": label, "cited": False, "published": {"c": "99"}} for label in accuracies]
    return to_grid(
        {"title": "T", "note": "", "columns": ["c"], "rows": rows, "measured": {"c": {"setup": "s", "cells": cells}}}
    )


def test_latex_has_the_best_of_each_kind_in_bold_and_maths_only_on_request():
    plain, with_maths = to_latex(latex_table()), to_latex(latex_table(), maths=True)
    assert re.findall(r"\\textbf\{(\d+)", plain) == ["61", "63"] and r"\toprule" in plain
    assert r"\$\textbackslash{}alpha\_1\$ \& 5\%" in plain and r"$\alpha_1$ \& 5\%" in with_maths


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    tables = to_latex(latex_table()) + to_latex(latex_table(), maths=True)
    (tmp_path / "t.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{tables}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    assert (tmp_path / "t.pdf").stat().st_size > 1000
