"""Scoring, extending, JSON lines, the review page and export."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fsljax import Classifier, score_classifier
from fsljax.classify.scoring import Score
from fsljax.main import main
from tests.classify.scenes import COLOURS, blots, rows_of
from tests.helpers import write_class_folders


@pytest.fixture
def saved(folders, plain_run):
    assert main(["fit", "--support=support", f"--model={plain_run}", "--out=old"]) == 0
    return "old"


def test_score_leaves_out_what_the_classifier_has_seen_and_sets_unknown_classes_apart(saved, capsys):
    shutil.copy("support/blue sky/000.png", "new/blue sky/seen.png")
    Path("new/=red/000.png").rename("new/blue sky/wrong.png")
    Path("new/blue sky").rename("new/Blue Sky")
    write_class_folders(Path("new"), {"$white$": blots(255, 2)})
    capsys.readouterr()
    assert main(["score", "--classifier=old", "--always-answer", "new"]) == 0
    printed = capsys.readouterr().out
    assert "Accuracy 83.3% (95% interval 43.6% to 97.0%) on 6 images" in printed
    assert "Left out 1 image" in printed and "It lacks $white$" in printed and "66.7%  blue sky (2 of 3)" in printed
    assert Image.open("confusion.png").format == "PNG"
    assert main(["score", "--classifier=old", "support"]) == 2
    assert "fitted on all of these images" in capsys.readouterr().err


def test_a_rejected_image_counts_as_wrong_and_not_toward_calibration():
    score = Score(["a", "b"], np.array([0, 0, 1, 1, 2]), np.array([0, 2, 1, 0, 2]), np.full(5, 0.9), [], ["c"], {})
    assert (score.accuracy, score.foreign_rejected, score.recalls) == (0.5, 1, {"a": (1, 2), "b": (1, 2)})
    assert score.calibration_error == pytest.approx(0.9 - 2 / 3)


def test_extending_needs_no_old_photo_and_equals_fitting_at_once(saved, plain_run, capsys):
    more = {"=red": blots(COLOURS["=red"], 2, seed=5), "amber": blots((220, 180, 0), 3, seed=6)}
    write_class_folders(Path("more"), more, ".bmp")
    together = shutil.copytree("more", shutil.copytree("support", "together"), dirs_exist_ok=True)
    shutil.rmtree("support")
    assert main(["fit", "--classifier=old", "--support=more", "--out=extended"]) == 0
    extended, at_once = Classifier.load("extended"), Classifier.fit(together, plain_run)
    assert extended.classes == at_once.classes and len(extended.labels) == 21
    for ours, theirs in zip(extended.predict("new", 4), at_once.predict("new", 4), strict=True):
        assert ours.labels == theirs.labels and ours.probabilities == pytest.approx(theirs.probabilities, abs=1e-3)
    assert main(["fit", "--classifier=old", "--support=more", "--out=old"]) == 2
    Path("more/amber").rename("more/Blue sky")
    assert main(["fit", "--classifier=old", "--support=more", "--out=other"]) == 2
    assert "differ only in how they are typed" in capsys.readouterr().err


def test_json_lines_say_what_the_table_says_and_are_never_taken_for_labels(saved, plain_run):
    assert main(["predict", "--classifier=old", "--top=2", "new"]) == 0
    assert main(["predict", "--classifier=old", "--top=2", "--out=support/found.jsonl", "support/blue sky"]) == 0
    assert main(["predict", "--support=support", f"--model={plain_run}", "--top=2", "--format=jsonl", "new"]) == 0
    lines = [json.loads(line) for line in Path("predictions.jsonl").read_text().splitlines()]
    for line, row in zip(lines, rows_of(Path("predictions.csv")), strict=True):
        assert (line["label"], line["probability"]) == (row["label"].lstrip("'"), float(row["probability"]))
        assert line["labels"][1] == row["label_2"].lstrip("'")


def test_a_class_without_photos_needs_a_model_that_reads_names(folders, plain_run, capsys):
    Path("support/empty").mkdir()
    assert main(["predict", "--support=support", f"--model={plain_run}", "new"]) == 2
    assert "needs a model that reads names" in capsys.readouterr().err
    Path("support/empty/photo.cr2").write_text("raw")
    assert main(["predict", "--support=support", f"--model={plain_run}", "new"]) == 2
    assert "without images: empty" in capsys.readouterr().err


@pytest.fixture
def browser(tmp_path):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("install chromium and chromedriver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ("headless", "no-sandbox", "disable-gpu", "disable-dev-shm-usage", "disable-background-networking"):
        options.add_argument(f"--{flag}")
    options.add_experimental_option("prefs", {"download.default_directory": str(tmp_path / "downloads")})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_the_review_page_saves_a_table_that_is_read_as_it_is(folders, plain_run, browser):
    from selenium.webdriver.support.wait import WebDriverWait

    write_class_folders(Path("support"), {"=red": blots(COLOURS["=red"], 4, seed=7)})
    Path("support/=red/003.png").rename(stray := Path('support/blue sky/=1+1, "<script>alert(1)<.png'))
    shutil.copy("support/<b>grün/000.png", "support/<b>grün/copy.png")
    before = sorted(Path("support").rglob("*"))
    assert main(["audit", "support", f"--model={plain_run}"]) == 0
    browser.get((folders / "audit.html").as_uri())
    cards = {card.text: card for card in browser.find_elements("class name", "card")}
    (doubted,), (copy,) = ([cards[text] for text in cards if words in text] for words in (stray.name, "a copy of"))
    assert [caption.text for caption in doubted.find_elements("tag name", "figcaption")] == ["blue sky", "=red"]
    pictures = doubted.find_elements("class name", "picture")
    assert len(pictures) == 7 and all(
        "data:image" in each.value_of_css_property("background-image") for each in pictures
    )
    for card, choice in ((doubted, "label"), (copy, "drop")):
        browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", card)
        card.find_element("css selector", f"[value={choice}]").click()
    assert browser.find_element("id", "changes").text == "1 relabelled, 1 left out."
    browser.find_element("id", "save").click()
    table = folders / "downloads/labels.csv"
    WebDriverWait(browser, 60).until(lambda _: table.exists() and table.stat().st_size)

    assert not any(cell.startswith("=") for row in rows_of(table) for cell in row.values())
    reviewed = Classifier.fit("support", plain_run, labels=table)
    labels = {
        path: reviewed.classes[label] for path, label in zip(reviewed.support.paths, reviewed.labels, strict=True)
    }
    expected = {str(path): path.parent.name for path in before if path.is_file() and path.name != "copy.png"}
    assert labels == expected | {str(stray): "=red"} and sorted(Path("support").rglob("*")) == before


def run_onnx(path, files):
    """As a program without fsljax would, by the model's own metadata."""
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    facts = {
        key: json.loads(text)
        for key, text in session.get_modelmeta().custom_metadata_map.items()
        if key in ("classes", "preprocessing")
    }
    recipe, pixels = facts["preprocessing"], []
    for file in files:
        image, size = Image.open(file).convert("RGB"), recipe["size"]
        scale = recipe["resize_to"] / (np.array(image.size) if recipe["resize"] == "both sides" else min(image.size))
        image = image.resize(
            np.rint(scale * np.array(image.size)).astype(int).tolist(), Image.Resampling[recipe["filter"].upper()]
        )
        left, top = (round((side - size) / 2) for side in image.size)
        pixels.append(np.asarray(image.crop((left, top, left + size, top + size))))
    return facts["classes"], *session.run(["probabilities", "is_foreign"], {"pixels": np.stack(pixels)})


def assert_export_agrees(classifier_file, files):
    pytest.importorskip("jax2onnx")
    assert main(["export", classifier_file]) == 0
    classes, probabilities, are_foreign = run_onnx("model.onnx", files)
    for prediction, row, is_foreign in zip(
        Classifier.load(classifier_file).predict(files, 99), probabilities, are_foreign, strict=True
    ):
        assert row[[classes.index(label) for label in prediction.labels]] == pytest.approx(
            prediction.probabilities, abs=2e-3
        )
        assert is_foreign == prediction.is_foreign
    return are_foreign


@pytest.mark.parametrize("head", ["run", "gp"])
def test_an_exported_run_gives_the_same_in_onnx_runtime(folders, tiny_run, head):
    lines = [f"{name},{','.join(map(str, np.random.RandomState(n).rand(18)))}" for n, name in enumerate(COLOURS)]
    Path("a.csv").write_text("\n".join(["class," + ",".join(f"a{n}" for n in range(18)), *lines]), encoding="utf-8")
    Classifier.fit("support", tiny_run, attributes="a.csv", head=head).save("saved")
    assert_export_agrees("saved", sorted(Path("new").glob("*/*")))
    assert main(["export", "saved", "--out=saved"]) == 2


def test_scoring_features():
    classifier = Classifier.fit({"cat": np.float32([[9, 1]]), "dog": np.float32([[1, 9]])})
    assert score_classifier(classifier, {"cat": np.float32([[7, 2], [3, 4]])}).recalls == {"cat": (1, 2)}
