import json
import shutil

import jax
import jax.export
import numpy as np
import pytest
from PIL import Image

from fsljax import load_config, run_experiment
from fsljax.base.errors import InputError
from fsljax.data import feeds
from fsljax.formats.weights import read_weights, save_weights
from fsljax.models.variables import flat
from fsljax.runs import stages
from fsljax.runs.initial import fresh_variables, variable_shapes
from fsljax.runs.inputs import Inputs
from fsljax.semantics.knowledge import make_task
from fsljax.training.optimizers import make_optimizer
from fsljax.training.step import Batch, State, compile_steps
from tests.helpers import (
    TINY,
    UNTRAINED,
    assert_same_weights,
    flags,
    run_fsljax,
    tiny_config,
    weights_of,
    write_split_folders,
    write_vectors,
)


def test_every_stage_gives_the_same_on_the_tf_data_feed(tmp_path, tiny_run, monkeypatch):
    pytest.importorskip("tensorflow")
    monkeypatch.delattr(feeds, "DeviceFeed")
    results = run_experiment(tiny_config({"data.feed": "tfdata"}), tmp_path)
    for stage in ("pretrain", "head", "joint"):
        assert_same_weights(tmp_path / stage, tiny_run / stage)
    assert results["test"] == json.loads((tiny_run / "results.json").read_text())["test"]


def test_a_split_that_does_not_fit_is_streamed_or_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr("fsljax.base.devices.memory_bytes", lambda: 1000)
    assert isinstance(feeds.make_feed(np.zeros((10, 3))), feeds.DeviceFeed)
    with monkeypatch.context() as patch:
        patch.setattr("importlib.util.find_spec", lambda name: None)
        with pytest.raises(InputError, match=r"does not fit.*pip install '\.\[tf\]'"):
            run_experiment(tiny_config(), tmp_path / "run")
    assert not (tmp_path / "run").exists()
    pytest.importorskip("tensorflow")
    assert isinstance(feeds.make_feed(np.zeros((100, 3))), feeds.TfDataFeed)


@pytest.mark.parametrize(
    "overrides",
    [{"model.backbone": "resnet12", "model.widths": (4, 4, 8)}, {"episode.per_step": 8, "pretrain.epochs": 0}],
    ids=["images spread", "episodes spread"],
)
def test_one_device_and_eight_give_the_same_updates(tmp_path, overrides):
    overrides = {"pretrain.optimizer": "sgd", "pretrain.epochs": 1, "head.epochs": 1, "joint.epochs": 1} | overrides
    run_experiment(tiny_config(overrides), tmp_path / "one")
    eight = {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}
    status, errors = run_fsljax("--config=demo", f"--workdir={tmp_path}/eight", *flags(TINY | overrides), env=eight)
    assert status == 0 and "8 × cpu" in errors, errors
    for stage in ("pretrain", "head", "joint"):
        if overrides[f"{stage}.epochs"]:
            assert_same_weights(tmp_path / "one" / stage, tmp_path / "eight" / stage, tolerance=1e-4)


def test_no_validation_or_test_class_reaches_training(tmp_path):
    """With one epoch a stage validation has no choice to make, so it must change nothing."""
    root = write_split_folders(tmp_path / "data")
    vectors = np.random.RandomState(0).rand(15, 4)
    overrides = {
        "data.root": root,
        "semantics.path": tmp_path / "v.npy",
        "pretrain.epochs": 1,
        "head.epochs": 1,
        "joint.epochs": 1,
    }
    np.save(tmp_path / "v.npy", vectors)
    before = run_experiment(tiny_config(overrides), tmp_path / "before")
    for path in [*root.glob("val/*/*"), *root.glob("test/*/*")]:
        Image.fromarray(np.array(Image.open(path))[::-1, :, ::-1] // 2).save(path)
    vectors[5:] = -9
    np.save(tmp_path / "v.npy", vectors)
    after = run_experiment(tiny_config(overrides), tmp_path / "after")
    assert before["test"]["episodes_id"] != after["test"]["episodes_id"]
    assert_same_weights(tmp_path / "before" / "joint", tmp_path / "after" / "joint")

    leaked = next(root.glob("test/*"))
    shutil.copytree(leaked, root / "train" / leaked.name)
    with pytest.raises(InputError, match=f"train and test splits share the classes {leaked.name}"):
        run_experiment(tiny_config(overrides), tmp_path / "leaky")


def test_the_head_stage_freezes_the_backbone_and_the_joint_stage_moves_everything(tiny_run):
    pretrained, head, joint = (weights_of(tiny_run / stage) for stage in ("pretrain", "head", "joint"))
    assert all(np.array_equal(values, head[name]) for name, values in pretrained.items())
    assert all(np.array_equal(head[name], joint[name]) == name.startswith("constants") for name in head)


def test_label_smoothing_mixes_in_the_loss_of_uniform_targets():
    inputs = Inputs(tiny_config({"pretrain.label_smoothing": 0.25, "pretrain.augment": False}))
    stage, variables = stages.pretraining_stage(inputs, fresh_variables(inputs))
    classifier = variables["params"]["classifier"]
    odds = np.arange(1, len(classifier["bias"]) + 1, dtype=np.float32)
    classifier.update(kernel=0 * classifier["kernel"], bias=np.log(odds))
    rows = np.zeros(4, np.int32)  # All of the first class.
    batch = Batch(next(stage.feed.chunks(rows[None])).take, rows, (rows, np.ones(4)), None, jax.random.key(0), 0)
    loss, surprises = jax.jit(lambda variables: stage.loss(variables, batch).value), -np.log(odds / odds.sum())
    assert loss(variables) == pytest.approx(0.75 * surprises[0] + 0.25 * surprises.mean(), rel=1e-5)


def test_the_head_stage_draws_each_image_from_a_random_augmented_copy():
    def first_epoch(copies):
        inputs = Inputs(tiny_config({"head.copies": copies}))
        stage = stages.head_stage(inputs, fresh_variables(inputs))
        rows = stage.draw(0)[0]
        return rows, np.asarray(next(stage.feed.chunks(rows[None])).table), inputs.dataset["train"].labels

    (clean_rows, clean, labels), (rows, table, _) = first_epoch(0), first_epoch(3)
    copy, image = np.divmod(rows, len(clean))
    assert np.array_equal(image, clean_rows) and set(copy.flat) == {0, 1, 2}
    copies = table.reshape(3, *clean.shape)
    assert not np.isclose(copies[0], clean).all(1).any() and not np.isclose(copies[0], copies[1]).all(1).any()

    def class_means(features):
        return np.stack([features[labels == label].mean(0) for label in np.unique(labels)]) - features.mean(0)

    assert np.corrcoef(class_means(copies.mean(0)).flat, class_means(clean).flat)[0, 1] > 0.5


def test_augmented_copies_are_cached_by_their_settings(tmp_path, empty_cache):
    def run(name, settings):
        run_experiment(tiny_config(UNTRAINED | {"head.epochs": 1, "head.copies": 2} | settings), tmp_path / name)
        return len(list(empty_cache.glob("embeddings/*/features.npy")))

    assert run("first", {}) == run("another head", {"model.head": "am3"}) == 3  # With validation and test.
    assert run("padded", {"data.augmentation": "padded_crop", "data.padding": 1}) == 4
    assert run("padded more", {"data.augmentation": "padded_crop", "data.padding": 2}) == 5


def test_the_best_epoch_is_kept_and_not_the_last(tmp_path):
    unstable = {"head.epochs": 8, "head.learning_rate": 0.5, "head.milestones": ()}
    results = run_experiment(tiny_config(UNTRAINED | unstable), tmp_path)
    history = results["stages"]["head"]["history"]["val_accuracy"]
    assert results["val"]["accuracy"] == max(history) > history[-1]


def test_candidates_for_alpha_train_as_they_would_alone(tmp_path):
    def run(alpha):
        return run_experiment(tiny_config(UNTRAINED | {"head.epochs": 2, "model.alpha": alpha}), tmp_path / str(alpha))

    together, alone = run((0.1, 0.9)), {alpha: run(alpha)["val"]["accuracy"] for alpha in (0.1, 0.9)}
    assert together["stages"]["head"]["candidates"] == pytest.approx(list(alone.values()))
    assert together["alpha"] == max(alone, key=alone.get)
    assert_same_weights(tmp_path / "(0.1, 0.9)", tmp_path / str(together["alpha"]), tolerance=1e-5)


def test_without_a_head_stage_the_first_alpha_stands(tmp_path, messages):
    assert run_experiment(tiny_config(UNTRAINED | {"model.alpha": (0.7, 0.3)}), tmp_path)["alpha"] == 0.7
    assert any("alpha is 0.7" in line for line in messages)


def first_joint_loss(overrides, step=0):
    """The inputs, the first step's rows, and its `Loss`."""
    inputs = Inputs(tiny_config(overrides))
    variables = fresh_variables(inputs)
    stage = stages.joint_stage(inputs, variables)
    rows, drawn = jax.tree.map(lambda part: part[0], stage.draw(0))
    batch = Batch(next(stage.feed.chunks(rows[None])).take, rows, drawn, stage.context, jax.random.key(0), step)
    return inputs, rows, jax.jit(lambda variables: stage.loss(variables, batch))(variables)


def test_dropblocks_ramp_goes_on_from_pretraining():
    resnet = {"model.backbone": "resnet12", "model.widths": (4, 4, 8), "model.head": "proto"}
    resnet |= {"pretrain.epochs": 3, "pretrain.steps_per_epoch": 10_000}
    restarted = resnet | {"joint.continue_ramp": False}
    continued = first_joint_loss(resnet)[2].value
    assert continued == first_joint_loss(restarted, step=30_000)[2].value != first_joint_loss(restarted)[2].value


def test_a_shared_batch_norm_spans_the_steps_episodes():
    agam = {"model.attention": "agam", "model.head": "proto", "episode.per_step": 4, "episode.shared_norm": True}
    inputs, rows, loss = first_joint_loss(agam)
    variables, images = fresh_variables(inputs), inputs.dataset["train"].pixels[rows]
    for part in np.split(images, [10], axis=1):  # All episodes' support, and then all of their queries.
        part = part.reshape(-1, 16, 16, 3)
        variables |= inputs.model.apply(variables, part, train=True, method="embed", mutable=["batch_stats"])[1]
    for name, values in flat(variables["batch_stats"]).items():
        np.testing.assert_allclose(flat(loss.batch_stats)[name], values, rtol=1e-4, atol=1e-6)


def test_all_zero_attributes_are_what_a_table_of_zeros_gives(tmp_path):
    asl = {"model.attention": "asl", "model.head": "proto"}
    inputs, _, zeroed = first_joint_loss(asl | {"asl.zero_attributes": True})
    zeros = {name: np.zeros(18) for split in inputs.dataset.splits for name in split.classes}
    np.savez(tmp_path / "zeros.npz", **zeros)
    assert zeroed.value == pytest.approx(first_joint_loss(asl | {"attributes.path": tmp_path / "zeros.npz"})[2].value)
    assert zeroed.value != pytest.approx(first_joint_loss(asl)[2].value)


def test_a_small_source_is_named_when_crops_enlarge_it(tmp_path, messages):
    short = {"head.epochs": 0, "joint.epochs": 0, "pretrain.epochs": 1, "data.image_size": 20}
    run_experiment(tiny_config(short), tmp_path)
    assert any("only about 32 pixels a side" in line for line in messages)


def test_nothing_compiles_after_a_stages_first_epoch(tmp_path, messages, monkeypatch):
    monkeypatch.setattr("fsljax.training.loop._SECONDS_BETWEEN_LINES", 0)

    def note(event, seconds, **_):
        messages.extend(["compiled"] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    run_experiment(tiny_config(), tmp_path)
    assert "compiled" in messages
    for stage in ("pretrain", "head", "joint"):
        first, last = (index for index, line in enumerate(messages) if line.startswith(f"{stage} epoch"))
        assert last == first + 1


@pytest.mark.parametrize("head", ["proto", "combined"])
def test_the_queries_own_attributes_change_no_logit(tmp_path, head):
    overrides = {"model.attention": "asl", "model.head": head}
    names = [name for split in Inputs(tiny_config()).dataset.splits for name in split.image_names]
    write_vectors(tmp_path / "a.csv", names, key="image")
    inputs = Inputs(tiny_config(overrides | {"attributes.path": tmp_path / "a.csv"}))
    split, shape, knowledge = inputs.dataset["test"], inputs.test_shape, inputs.knowledge["test"]
    episode = inputs.test_episodes[0].first
    variables, apply = fresh_variables(inputs), jax.jit(inputs.model.apply, static_argnames="train")

    def logits(spoiled):
        attributes = knowledge.image_attributes.copy()
        attributes[spoiled] = 1e3
        task = make_task(
            shape,
            episode,
            knowledge._replace(image_attributes=attributes),
            split.pixels[episode.rows].__getitem__,
            train=False,
        )
        return apply(variables, task, train=False).logits

    support, query = np.split(episode.rows, [shape.way * shape.shot])
    assert np.array_equal(logits(query), logits([]))
    assert not np.array_equal(logits(support), logits([]))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("experiment", ["mini_5shot", "cub_5shot"])
def test_the_training_step_lowers_for_accelerators(experiment, platform):
    small = {"data.root": "demo", "data.images_per_class": 20, "model.precision": "bfloat16", "joint.augment": True}
    inputs = Inputs(load_config(experiment, small))
    variables = variable_shapes(inputs)
    stage = stages.joint_stage(inputs, variables)
    optimizer, (rows, drawn) = make_optimizer(stage.recipe, 100), jax.tree.map(lambda part: part[:2], stage.draw(0))
    state, chunk = (
        State(variables, jax.eval_shape(optimizer.init, variables["params"])),
        next(stage.feed.chunks(rows[None])),
    )
    traced = compile_steps(stage.loss, optimizer, stacked=False).trace(
        state, chunk, drawn, stage.context, 0, np.arange(2)
    )
    arguments, structure = jax.tree.flatten((state, chunk, drawn, stage.context, 0, np.arange(2)))
    run = compile_steps(stage.loss, optimizer, stacked=False)
    flat_run = jax.jit(lambda *leaves: jax.tree.leaves(run(*jax.tree.unflatten(structure, leaves))))
    text = jax.export.export(flat_run, platforms=[platform])(*arguments).mlir_module()
    convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert len(convolutions) >= 35 and all("bf16" in line for line in convolutions)
    assert "optimization_barrier" not in text  # Nothing of the CPU's convolution.
    assert {leaf.dtype for leaf in jax.tree.leaves(traced.out_info[0].variables)} == {np.dtype("f")}


def test_the_papers_recipe_survives_the_huge_features_of_a_barely_pretrained_backbone(tmp_path, tiny_run):
    variables = read_weights(tiny_run / "pretrain" / "weights.safetensors")[0]
    variables["params"]["backbone"]["block_1"]["conv"]["scale"] *= 2000
    save_weights(tmp_path / "huge.safetensors", variables)
    overrides = {"model.init": tmp_path / "huge.safetensors", "pretrain.epochs": 0, "head.steps_per_epoch": 100}
    assert run_experiment(tiny_config(overrides), tmp_path / "clipped")["stages"].keys() == {"head", "joint"}
    with pytest.raises(InputError, match="diverged"):
        run_experiment(tiny_config(overrides | {"head.clip_norm": 0}), tmp_path / "unclipped")
