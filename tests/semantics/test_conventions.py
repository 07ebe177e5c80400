"""A user's vectors mean the same whatever their units, extra columns or the split."""

import numpy as np
import pytest

from fsljax import Classifier, InputError, evaluate_run, run_experiment
from fsljax.runs.inputs import Inputs
from tests.data.test_layouts import random_images
from tests.helpers import UNTRAINED, demo_images, tiny_config, write_class_folders

VALUES = np.random.RandomState(0).rand(100, 3)


@pytest.fixture(scope="module")
def classes():
    return [name for split in Inputs(tiny_config()).dataset.splits for name in split.classes]


def write(path, classes, values, header="a,b,c"):
    lines = (",".join([name, *(f"{value:.9g}" for value in row)]) for name, row in zip(classes, values, strict=False))
    path.write_text("\n".join([f"class,{header}", *lines]))
    return path


def by_class(overrides, field="semantics"):
    known = Inputs(tiny_config(overrides)).knowledge_by_class()
    return known[field][np.argsort(known["classes"])]


@pytest.mark.parametrize(
    ("key", "field", "more"),
    [("semantics.path", "semantics", {}), ("attributes.path", "class_attributes", {"model.attention": "asl"})],
)
def test_units_and_row_numbers_change_nothing(tmp_path, classes, key, field, more):
    def read(values, header="a,b,c", **settings):
        return by_class({key: write(tmp_path / "v.csv", classes, values, header), **more, **settings}, field)

    clean, numbered = read(VALUES), np.column_stack([np.arange(1, 101), VALUES])
    for values in (100 * VALUES, VALUES * (1e-3, 1, 5e3) + (0, 273, -40)):
        np.testing.assert_allclose(read(values), clean, atol=1e-4)
    for name in ("id", "Class_ID", "Unnamed: 0", "laufende Zahl"):
        assert np.array_equal(read(numbered, f"{name},a,b,c"), clean)
    np.testing.assert_allclose(
        read(numbered, "id,a,b,c", **{"semantics.literal": True}), numbered[np.argsort(classes)], 1e-6
    )


def test_the_scale_is_the_training_classes_alone(tmp_path, classes):
    changed = np.vstack([VALUES[:60], 9 * VALUES[60:]])
    first, second = (
        Inputs(tiny_config({"semantics.path": write(tmp_path / "v.csv", classes, values)})).knowledge["train"]
        for values in (VALUES, changed)
    )
    assert np.array_equal(first.semantics, second.semantics) and np.ptp(first.semantics, axis=0) == pytest.approx(1)


def test_an_array_of_usual_size_is_kept_and_a_huge_one_is_scaled(tmp_path, classes):
    np.save(tmp_path / "usual.npy", VALUES)
    np.save(tmp_path / "huge.npy", 100 * VALUES)
    np.testing.assert_allclose(by_class({"semantics.path": tmp_path / "usual.npy"}), VALUES[np.argsort(classes)], 1e-6)
    table = by_class({"semantics.path": write(tmp_path / "v.csv", classes, VALUES)})
    np.testing.assert_allclose(by_class({"semantics.path": tmp_path / "huge.npy"}), table, atol=1e-5)


def test_later_tables_are_read_in_the_runs_units(tmp_path, classes, tiny_run):
    table, run = write(tmp_path / "v.csv", classes, 100 * VALUES), tmp_path / "run"
    results = run_experiment(tiny_config(UNTRAINED | {"semantics.path": table}), run)
    assert evaluate_run(run)["test"] == results["test"]
    trained, support = np.load(run / "classes.npz")["semantics"], dict(zip("xy", demo_images().values(), strict=False))
    later = write(tmp_path / "later.csv", "xy", [[7, *row[::-1]] for row in 100 * VALUES], "id,c,b,a")
    np.testing.assert_allclose(
        Classifier.fit(support, run, semantics=later).support.knowledge.semantics, trained[:2], atol=1e-6
    )

    for factor in (1, 1e4):
        with pytest.raises(InputError, match="other units"):
            Classifier.fit(support, run, semantics=write(tmp_path / "later.csv", "xy", factor * VALUES))
    percent = write(tmp_path / "later.csv", "xy", 100 * np.eye(18), ",".join(f"a{n}" for n in range(18)))
    with pytest.raises(InputError, match="other units"):
        Classifier.fit(support, tiny_run, attributes=percent)

    fewer = {"semantics.path": table, "model.init": run, "data.root": tmp_path / "own", "data.split": "test"}
    write_class_folders(tmp_path / "own", demo_images())
    run_experiment(tiny_config(UNTRAINED | fewer), tmp_path / "next")
    assert np.array_equal(np.load(tmp_path / "next/classes.npz")["semantics"], trained[80:85])


@pytest.mark.parametrize("is_split", [True, False])
def test_an_arrays_rows_stay_with_their_classes_under_another_split(tmp_path, is_split):
    for split, images in random_images("miniimagenet", each=1).items():
        write_class_folders(tmp_path / "data" / (split * is_split), images)
    np.save(tmp_path / "v.npy", VALUES)
    inputs = {"data.root": tmp_path / "data", "semantics.path": tmp_path / "v.npy"}
    for rule in ("1", "test"):
        assert np.array_equal(by_class(inputs | {"data.split": rule}), by_class(inputs))
    if is_split:
        only_test = Inputs(tiny_config(inputs | {"data.root": tmp_path / "data/test", "data.split": "test"}))
        np.testing.assert_allclose(only_test.knowledge["test"].semantics, VALUES[80:], 1e-6)


def test_an_array_for_classes_that_are_split_at_random_is_refused(tmp_path):
    np.save(tmp_path / "v.npy", VALUES[:15])
    inputs = {"data.root": write_class_folders(tmp_path / "own", demo_images(classes=15, each=1))}
    with pytest.raises(InputError, match="does not say which row is which class"):
        by_class(inputs | {"semantics.path": tmp_path / "v.npy"})
