import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from fsljax import InputError, evaluate_run, load_config, run_experiment
from fsljax.config.loading import resolve
from fsljax.main import main
from fsljax.runs.folder import locked
from tests.helpers import (
    ROOT,
    TINY,
    UNTRAINED,
    assert_same_weights,
    demo_images,
    flags,
    tiny_config,
    weights_of,
    write_class_folders,
    write_split_folders,
    write_vectors,
)
from tests.pth_writer import write_pth
from tests.test_parity import draw_weights, read_case


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "copy")


def test_results_hold_what_scripts_rely_on(tiny_run):
    results = json.loads((tiny_run / "results.json").read_text())
    accuracies = 100 * np.load(tiny_run / results["test"]["details"])["accuracies"]
    assert results["test"]["episodes"] == len(accuracies) == 40
    assert results["test"]["accuracy"] == pytest.approx(accuracies.mean())
    assert results["test"]["ci95"] == pytest.approx(1.96 * accuracies.std() / np.sqrt(40))
    assert results["val"]["episodes"] == 20
    assert results["seconds"].keys() == {"pretrain", "head", "joint", "test"}
    assert results["config"]["episode"]["query"] == 3 and results["versions"]["jax"] and results["data"]["synthetic"]
    assert list(tiny_run.glob("head/events.out.tfevents*"))


def test_a_finished_run_is_tested_again_but_never_trained_again(run, monkeypatch):
    monkeypatch.delattr("fsljax.runs.experiment.train")
    first, written = json.loads((run / "results.json").read_text()), (run / "weights.safetensors").stat().st_mtime_ns
    assert run_experiment(tiny_config(), run)["test"] == first["test"]
    assert run_experiment(tiny_config({"eval.episodes": 30, "data.feed": "device"}), run)["test"]["episodes"] == 30
    assert (run / first["test"]["details"]).exists()
    assert (run / "weights.safetensors").stat().st_mtime_ns == written
    with pytest.raises(InputError, match=r"another config \(model\.alpha is 0\.5 there\)"):
        run_experiment(tiny_config({"model.alpha": 0.6}), run)


def test_identity_is_content_and_not_path(tmp_path):
    root = write_split_folders(tmp_path / "data")
    config = tiny_config(UNTRAINED | {"data.root": root, "model.head": "proto"})
    first = run_experiment(config, tmp_path / "run")
    config.data.root = str(root.rename(tmp_path / "moved"))
    assert run_experiment(config, tmp_path / "run")["test"] == first["test"]
    next(tmp_path.glob("moved/train/*/000.png")).unlink()
    with pytest.raises(InputError, match=r"another config \(the images\)"):
        run_experiment(config, tmp_path / "run")


def test_a_workdir_in_use_or_with_others_files_is_refused(tmp_path):
    with locked(tmp_path), pytest.raises(InputError, match="another process is working"):
        run_experiment(tiny_config(), tmp_path)
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(InputError, match=r"holds results\.json but no run\.json"):
        run_experiment(tiny_config(), tmp_path)
    assert (tmp_path / "results.json").read_text() == "mine"


def test_a_stage_starts_from_an_earlier_stages_weights(tiny_run, tmp_path):
    run_experiment(tiny_config({"model.init": tiny_run / "pretrain", "pretrain.epochs": 0}), tmp_path)
    assert_same_weights(tmp_path / "joint", tiny_run / "joint")


def test_weights_skip_pretraining_unless_it_is_asked_for():
    def epochs(overrides):
        return resolve(load_config("mini_conv4", overrides)).pretrain.epochs

    assert [epochs({}), epochs({"model.init": "w.pth"}), epochs({"model.init": "w.pth", "pretrain.epochs": 3})] == [
        10,
        0,
        3,
    ]


def test_weights_that_do_not_fit_are_named(tiny_run, tmp_path):
    tensors = {name: values for name, values in draw_weights(read_case("asl-conv4")).items() if "encoder" in name}
    del tensors["encoder.encoder.2.1.bias"]
    path = write_pth(tmp_path / "w.pth", tensors | {"extra.weight": np.ones(2)})
    with pytest.raises(
        InputError, match=r"missing: params/backbone/block_2/conv/offset; not in the model: extra\.weight"
    ):
        run_experiment(tiny_config({"model.init": path, "model.widths": ()}), tmp_path / "run")
    with pytest.raises(InputError, match=r"another shape: .*\(8,\) for \(4,\)"):
        run_experiment(tiny_config({"model.init": tiny_run, "model.widths": (8, 4)}), tmp_path / "run")
    other_head = UNTRAINED | {"model.init": tiny_run, "model.head": "proto"}
    with pytest.raises(InputError, match=r"not in the model: .*params/head.*init_parts=backbone"):
        run_experiment(tiny_config(other_head), tmp_path / "run")
    run_experiment(tiny_config(other_head | {"model.init_parts": "backbone"}), tmp_path / "run")
    assert all(
        np.array_equal(values, weights_of(tiny_run)[name]) for name, values in weights_of(tmp_path / "run").items()
    )


def test_embeddings_follow_the_weights_the_size_and_the_precision(tmp_path, empty_cache):
    changes = [{}, {"seed": 1}, {"data.image_size": 20}, {"model.precision": "bfloat16"}, {"model.pooling": "mean"}]
    for index, change in enumerate([*changes, {"model.head": "cosine"}]):
        base = UNTRAINED | {"model.head": "proto", "model.precision": "float32"}
        run_experiment(tiny_config(base | change), tmp_path / str(index))
    assert len(list(empty_cache.glob("embeddings/*/features.npy"))) == 2 * len(changes)


def test_evaluate_at_another_way_and_on_other_data(run, tmp_path):
    stored = (run / "results.json").read_text()
    assert evaluate_run(run)["test"] == json.loads(stored)["test"]
    assert evaluate_run(run, {"episode.way": 15})["test"]["accuracy"] < json.loads(stored)["test"]["accuracy"]
    assert (run / "results.json").read_text() == stored

    images = {f"own {index}": each for index, each in enumerate(demo_images().values())}
    write_vectors(tmp_path / "v.csv", list(images), width=18)
    other = {
        "data.root": write_class_folders(tmp_path / "own", images),
        "data.split": "test",
        "semantics.path": tmp_path / "v.csv",
    }
    assert evaluate_run(run, other)["data"]["layout"] == "class folders"
    write_vectors(tmp_path / "v.csv", list(images), width=5)
    with pytest.raises(InputError, match="of another shape"):
        evaluate_run(run, other)
    with pytest.raises(InputError, match="was trained on the test classes"):
        evaluate_run(run, other | {"data.root": write_class_folders(tmp_path / "seen", demo_images("train"))})
    with pytest.raises(InputError, match=r"model\.alpha was fixed by training"):
        evaluate_run(run, {"model.alpha": 0.1})


def test_training_way_may_differ(tmp_path):
    def first_loss(way):
        results = run_experiment(
            tiny_config(UNTRAINED | {"head.epochs": 1, "episode.train_way": way}), tmp_path / str(way)
        )
        assert "5way" in results["test"]["details"]
        return results["stages"]["head"]["history"]["loss"][0]

    assert first_loss(20) - first_loss(2) == pytest.approx(np.log(10), abs=0.3)  # Untrained features are near chance.


def test_idle_overrides_are_named_before_the_run(tmp_path, messages):
    overrides = UNTRAINED | {
        "model.head": "proto",
        "model.alpha": 0.1,
        "joint.learning_rate": 1,
        "noise.rate": 0.2,
        "episode.shot": 1,
    }
    run_experiment(tiny_config(overrides), tmp_path, overridden=overrides)
    named = [line.split()[1] for line in messages if "has no effect" in line]
    assert named == ["model.alpha", "joint.learning_rate", "noise.rate"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.root=", "data.root is not set"),
        ("data.root=/no/such/folder", "is not a folder"),
        ("epsiode.shot=1", "did you mean episode.shot?"),
        ("episode.shot=five", "wrong type"),
        ("episode.shot=1.5", "wrong type"),
        ("episode.way=1", "at least 2"),
        ("episode.way=21", "20 classes, too few"),
        ("episode.query=11", "needs 13 images a class"),
        ("model.head=protonet", "choose one of proto"),
        ("model.alpha=(0.5,2)", "from 0 to 1"),
        ("model.init=missing.pth", "does not exist"),
        ("semantics.path=missing.npy", "does not exist"),
        ("seed", "needs a value"),
    ],
)
def test_bad_input_is_one_line_and_nothing_is_compiled_or_written(tmp_path, capsys, monkeypatch, override, message):
    monkeypatch.delattr("jax._src.compiler.compile_or_get_cached")
    assert main(["--config=demo", f"--workdir={tmp_path}/run", *flags(TINY), f"--config.{override}"]) == 2
    (line,) = [line for line in capsys.readouterr().err.splitlines() if not line.startswith("Decoding")]
    assert line.startswith("fsljax: error: ") and message in line
    assert not (tmp_path / "run").exists()


def test_help_and_config_errors_do_not_wait_for_jax():
    script = "import sys; from fsljax.main import main; main(['--config=demo', '--config.model.head=x']); "
    script += "print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True
    ).stdout
    assert "fsljax.config.loading" in modules.split() and "jax" not in modules.split()


def test_default_workdirs_differ(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for shot in (1, 2, 2):
        assert main(["--config=demo", *flags(TINY | UNTRAINED | {"model.head": "proto", "episode.shot": shot})]) == 0
    assert len(list(tmp_path.glob("runs/demo-*/results.json"))) == 2


@pytest.mark.parametrize(
    "name", [path.stem for path in sorted(ROOT.glob("experiments/[a-z]*.py")) if "def get_config" in path.read_text()]
)
def test_shipped_experiments_are_valid(name):
    assert resolve(load_config(name)).episode.way == 5
