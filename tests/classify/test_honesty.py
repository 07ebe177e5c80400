"""Foreign images, copies, outliers, uneven classes, and heads far from home."""

import io
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from fsljax import Classifier, InputError, audit_labels, run_experiment, score_classifier
from fsljax.classify.encoder import Encoder
from tests.helpers import demo_images, tiny_config

RANDOM = np.random.RandomState(0)
CENTRES = RANDOM.standard_normal((40, 96))
HOME, ABROAD = 2 * RANDOM.standard_normal((2, 96))


def features(labels, seed=0, place=HOME, noise=1.0):
    return np.float32(
        place + CENTRES[labels] + noise * np.random.RandomState(seed + 1).standard_normal((len(labels), 96))
    )


LABELS = np.arange(6).repeat(10)


def test_foreign_images_get_none_of_these_unless_asked_otherwise():
    classifier = Classifier.fit((features(LABELS), LABELS))
    own, foreign = features(LABELS.repeat(5), seed=1), features(LABELS + 6, place=ABROAD)
    assert (
        np.mean(
            [each.label == str(label) for each, label in zip(classifier.predict(own), LABELS.repeat(5), strict=True)]
        )
        > 0.98
    )
    assert {each.label for each in classifier.predict(foreign)} == {"none of these"}
    assert {each.label for each in classifier.predict(foreign, reject=False)} <= set(classifier.classes)


@pytest.mark.parametrize("change", [0, 0.1])
def test_copies_do_not_vouch_for_random_labels(change):
    originals, labels = features(LABELS), np.random.RandomState(1).permutation(LABELS)
    copies = originals + change * RANDOM.standard_normal(originals.shape)
    alone, doubled = (
        Classifier.fit((originals, labels)),
        Classifier.fit((np.vstack([originals, copies]), [*labels] * 2)),
    )
    assert doubled.quality() == alone.quality() and alone.quality().accuracy < 0.4
    assert audit_labels(doubled).copies == {f"row {row + 60}": f"row {row}" for row in range(60)}
    assert doubled.predict(originals) == alone.predict(originals)


def test_a_resized_and_recompressed_photo_is_a_copy(plain_run):
    images = demo_images(classes=3, each=6)
    name, (first, *_) = next(iter(images.items()))
    Image.fromarray(first).resize((100, 100), Image.Resampling.BICUBIC).save(copy := io.BytesIO(), "JPEG", quality=90)
    classifier = Classifier.fit(images | {name: [*images[name], copy]}, plain_run)
    assert audit_labels(classifier).copies[f"{name} 6"] == f"{name} 0"


def test_a_wrong_label_is_doubted_with_its_copy():
    rows, labels = features(LABELS), LABELS.copy()
    labels[0] = 3
    first, second, third = audit_labels(Classifier.fit((np.vstack([rows, rows[:1]]), [*labels, 3]))).images[:3]
    assert {first.path, second.path} == {"row 0", "row 60"} and first.suggested == "0"
    assert second.doubt > 0.9 > 0.5 > third.doubt


@pytest.mark.parametrize("filed_under", [[0] * 6, [0, 1, 2, 3, 4, 5], [0] * 12])
def test_outliers_of_one_kind_do_not_vouch_for_each_other(filed_under):
    scans = features([30] * len(filed_under), seed=3, place=ABROAD)
    audit = audit_labels(Classifier.fit((np.vstack([features(LABELS), scans]), [*LABELS, *filed_under])))
    assert (
        set(audit.outliers)
        == {image.path for image in audit.images[: len(scans)]}
        == {f"row {60 + n}" for n in range(len(scans))}
    )


def test_a_class_of_assorted_images_is_not_a_class_of_outliers():
    assorted = features(np.arange(20, 35), seed=4, noise=2)
    assert not audit_labels(Classifier.fit((np.vstack([features(LABELS), assorted]), [*LABELS, *[9] * 15]))).outliers


def test_memory_follows_the_number_of_images():
    labels = np.r_[np.arange(500).repeat(2), [500] * 3000]
    random = np.random.RandomState(0)
    rows = np.float32(random.standard_normal((501, 256))[labels] + random.standard_normal((4000, 256)))
    tracemalloc.start()
    classifier = Classifier.fit((rows, labels))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 501 * 3000 * 256 * 4 / 4  # A quarter of what padding every class would take.
    assert classifier.quality().accuracy > 0.95


@pytest.fixture(scope="module")
def small_runs(tmp_path_factory):
    """Bayesian heads from ten training classes, whose vectors mean nothing: a cautious one, and that of release 0.1."""
    folder, labels = tmp_path_factory.mktemp("small_runs"), np.arange(20).repeat(12)
    (folder / "data").mkdir()
    for split, rows in {"train": labels < 10, "val": labels // 5 == 2, "test": labels >= 15}.items():
        np.savez(folder / f"data/{split}.npz", features=features(labels)[rows], labels=labels[rows].astype(str))
    np.savez(folder / "vectors.npz", **{str(label): RANDOM.standard_normal(16) for label in range(40)})
    settings = {"data.root": folder / "data", "semantics.path": folder / "vectors.npz", "model.head": "bayes"}
    for cautious in (True, False):
        run_experiment(tiny_config(settings | {"bayes.cautious": cautious}), folder / str(cautious))
    return folder


@pytest.mark.parametrize("shot", [1, 4])
def test_a_semantic_head_abroad_is_neither_far_worse_than_its_backbone_nor_sure_when_wrong(small_runs, shot):
    labels, truths = np.arange(30, 36).repeat(shot), np.arange(30, 36).repeat(30)
    support, query = (features(labels, 1, 3 * ABROAD, 1.5), labels), (features(truths, 2, 3 * ABROAD, 1.5), truths)

    def score(*model, **options):
        return score_classifier(Classifier.fit(support, *model, **options), query, reject=False)

    plain, guarded = score(), score(small_runs / "False")
    assert score(small_runs / "False", head="run").accuracy < plain.accuracy - 0.2
    assert guarded.accuracy > plain.accuracy - 0.03 and guarded.confidences.mean() < guarded.accuracy + 0.1
    assert score(small_runs / "True", head="run").accuracy > plain.accuracy - 0.07


def test_a_runs_head_is_not_given_classes_too_uneven_for_it(small_runs, monkeypatch, messages):
    monkeypatch.setattr("fsljax.classify.run_head._MOST_PADDING_BYTES", 1000)
    labels = np.r_[np.arange(20, 39).repeat(2), [39] * 50]
    assert not Classifier.fit((features(labels), labels), small_runs / "True").rule.decisions.by_run
    assert "differ too much in size" in messages[-1]
    with pytest.raises(InputError, match="differ too much in size"):
        Classifier.fit((features(labels), labels), small_runs / "True", head="run")


def test_new_classes_need_the_run_that_describes_them(small_runs, tmp_path):
    Classifier.fit((features(LABELS + 20), LABELS + 20), small_runs / "True").save(tmp_path / "old")
    old, more = Classifier.load(tmp_path / "old"), (features([30, 30]), [30, 30])
    with pytest.raises(InputError, match="pass that run as --model"):
        Classifier.fit(more, extending=old)
    with pytest.raises(InputError, match="another model"):
        Classifier.fit(more, small_runs / "False", extending=old)
    extended = Classifier.fit(more, small_runs / "True", extending=old)
    assert extended.predict(features([30], seed=5), reject=False)[0].label == "30"


@pytest.mark.hub
def test_a_pretrained_backbone_sees_the_whole_picture():
    wide = np.zeros((90, 160, 3), np.uint8)
    wide[:, :10] = 255
    assert np.asarray(Encoder.for_classifying("facebook/dinov2-small", False).resize(Image.fromarray(wide)))[:, 0].all()
