"""The default classifier on real photos. tools/photos.py measures the whole tasks."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fsljax import Classifier
from fsljax.main import main
from tests.classify.scenes import rows_of
from tests.classify.test_commands import assert_export_agrees

pytestmark = [pytest.mark.real_data, pytest.mark.large]

CLASSES = ["dolphin", "palm_tree", "rabbit", "woman"]


@pytest.fixture
def photos(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tarfile.open(real_data / "photos.tar") as archive:
        archive.extractall(tmp_path, filter="data")
    for name in CLASSES:
        for part, count in (("support", 3), ("query", 3)):
            Path(part, name).mkdir(parents=True)
            for file in sorted(Path("photos/objects", part, name).iterdir())[:count]:
                shutil.copy(file, Path(part, name))


def accuracy(*arguments):
    assert main(["predict", *arguments, "query"]) == 0
    return np.mean([row["label"] == Path(row["path"]).parent.name for row in rows_of(Path("predictions.csv"))])


def test_names_alone_and_a_class_with_only_a_name(photos, capsys):
    assert accuracy(f"--classes={', '.join(CLASSES)}") >= 11 / 12
    for file in Path("support/palm_tree").iterdir():
        file.unlink()
    assert accuracy("--support=support") >= 10 / 12
    printed = capsys.readouterr().out
    assert "Known by name alone: palm_tree" in printed and "The class names help" in printed


def test_wrong_names_get_no_trust_and_descriptions_stand_in_for_names(photos, capsys):
    rows = (f"{name},{other}" for name, other in zip(CLASSES, CLASSES[::-1], strict=True))
    Path("names.csv").write_text("\n".join(["class,name", *rows]))
    assert accuracy("--support=support", "--names=names.csv") >= 10 / 12
    assert "The class names do not help" in capsys.readouterr().out
    Path("names.csv").write_text("class,description\nA,a palm tree against the sky\nB,a dolphin in the sea\n")
    assert Classifier.fit(classes=["A", "B"], names="names.csv").predict("query/dolphin")[0].label == "B"


def test_foreign_photos_are_rejected_by_the_saved_and_by_the_exported_classifier(photos):
    assert main(["fit", "--support=support", "--out=saved", "--exact"]) == 0
    files = [*sorted(Path("query").glob("*/00.*")), *sorted(Path("photos/birds/query").glob("*/00.*"))[:3]]
    assert assert_export_agrees("saved", files).tolist() == [False] * 4 + [True] * 3


def test_the_quick_default_stays_close_to_exact_and_an_image_does_not_depend_on_the_others(photos):
    quick, exact = (Classifier.fit("support", exact=exact) for exact in (False, True))
    files = sorted(Path("query").glob("*/00.*"))
    Image.open(files[0]).resize((3000, 2000), Image.Resampling.BICUBIC).save(large := Path("large.jpg"), quality=95)
    found, expected = (each.predict([large, *files], top=4) for each in (quick, exact))
    assert [each.label for each in found] == [each.label for each in expected]
    np.testing.assert_allclose(*([each.probabilities for each in them] for them in (found, expected)), atol=0.05)
    assert found[0].probabilities != expected[0].probabilities

    alone = np.asarray(Image.open(files[1]).convert("RGB"))  # As pixels, which the cache has not seen.
    assert quick.predict(alone, top=4)[0].probabilities == pytest.approx(found[2].probabilities, abs=2e-3)
