import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from fsljax import Classifier, InputError, audit_labels, embed, evaluate_features, run_experiment
from fsljax.classify import encoder
from fsljax.classify.calibration import calibration_error, fit_temperature, softmax
from fsljax.evaluation.embedding import embed_split
from fsljax.formats.weights import save_weights
from fsljax.main import main
from fsljax.runs.folder import load_run
from fsljax.runs.inputs import Inputs
from fsljax.semantics.knowledge import make_task
from tests.classify.scenes import COLOURS, blots, rows_of
from tests.helpers import ROOT, UNTRAINED, demo_images, tiny_config, write_class_folders, write_vectors


def test_predict_with_uneven_classes_and_an_unreadable_image(folders, plain_run, capsys):
    (folders / "new" / "broken.jpg").write_text("no")
    assert main(["predict", "--support", "support", "--model", str(plain_run), "new"]) == 1
    assert "skipped new/broken.jpg: it is not an image" in capsys.readouterr().err
    rows = rows_of(folders / "predictions.csv")
    assert list(rows[0]) == ["path", "label", "probability"] and len(rows) == 6
    assert all(row["label"] == row["path"].split("/")[1].replace("=", "'=") for row in rows)


def test_a_saved_classifier_needs_nothing_else(folders, plain_run):
    run = shutil.copytree(plain_run, folders / "run")
    main(["predict", "--support=support", f"--model={run}", "--top=2", "--out=direct.csv", "new"])
    assert main(["fit", "--support=support", f"--model={run}"]) == 0
    shutil.rmtree(run), shutil.rmtree(folders / "support")
    main(["predict", "--classifier=classifier.safetensors", "--top=2", "--out=later.csv", "new"])
    rows = rows_of(folders / "later.csv")
    assert rows == rows_of(folders / "direct.csv")
    assert all(
        row["label"] != row["label_2"] and float(row["probability"]) > float(row["probability_2"]) for row in rows
    )
    main(["predict", "--classifier=classifier.safetensors", "--threshold=1", "new"])
    assert {row["label"] for row in rows_of(folders / "predictions.csv")} == {"none of these"}


def test_a_flat_folder_with_a_table_is_the_same_and_its_table_is_never_overwritten(folders, plain_run, capsys):
    (flat := folders / "flat").mkdir()
    lines = ["Filename;Label"]
    for index, path in enumerate(sorted(folders.glob("support/*/*"))):
        shutil.copy(path, flat / f"{index:02d} é.PNG")
        lines.append(f"{index:02d} é.PNG;{path.parent.name}")
    (flat / "labels.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert Classifier.fit(flat, plain_run).predict("new") == Classifier.fit("support", plain_run).predict("new")
    assert main(["audit", "flat", "--out=flat/labels.csv", f"--model={plain_run}"]) == 2
    assert "would overwrite" in capsys.readouterr().err


def test_audit_puts_a_wrong_label_first_and_names_stay_text(folders, plain_run, capsys):
    (folders / "support/blue sky/011.png").rename(folders / "support/<b>grün/stray.png")
    assert main(["audit", "support", "--model", str(plain_run)]) == 0
    first, *others = rows_of(folders / "audit.csv")
    assert list(first.items())[:3] == [
        ("path", "support/<b>grün/stray.png"),
        ("label", "<b>grün"),
        ("suggested", "blue sky"),
    ]
    assert float(first["doubt"]) > 0.5 > float(others[0]["doubt"]) and len(others) == 15
    printed, page = capsys.readouterr().out, (folders / "audit.html").read_text(encoding="utf-8")
    assert "Leave-one-out accuracy 93.3%" in printed and "1 labelled '<b>grün' look like 'blue sky'" in printed
    assert "&lt;b&gt;grün" in page and "<b>grün" not in page


def test_adding_or_changing_one_photo_embeds_one_photo(folders, plain_run, empty_cache, monkeypatch):
    counts, original = [], encoder.embed_batches
    monkeypatch.setattr(encoder, "embed_batches", lambda *given: (counts.append(len(given[2])), original(*given))[1])
    before = embed("support", plain_run)
    Image.fromarray(blots(128, 1)[0]).save("support/blue sky/new.png")
    assert np.array_equal(embed("support", plain_run)[:-1], before)
    Image.fromarray(blots(9, 1)[0]).save("support/<b>grün/000.png")
    assert not np.array_equal(embed("support", plain_run)[0], before[0])
    assert counts == [16, 1, 1]


@pytest.mark.parametrize(
    "overrides", [None, {"model.attention": "asl", "model.head": "relation", "asl.every_block": True}]
)
def test_an_even_episode_gives_the_logits_of_evaluation(tiny_run, tmp_path, overrides):
    workdir = tmp_path if overrides else tiny_run
    if overrides:
        run_experiment(tiny_config(UNTRAINED | overrides), workdir)
    assert_logits_match_evaluation(workdir)


def assert_logits_match_evaluation(workdir):
    run = load_run(workdir)
    inputs = Inputs(run.config)
    split, shape, knowledge = inputs.dataset["test"], inputs.test_shape, inputs.knowledge["test"]
    episode = inputs.test_episodes[0].first
    items = embed_split(inputs.model, run.variables, split, keep=True)[episode.rows]
    task = make_task(shape, episode, knowledge, items.__getitem__, train=False)
    expected = jax.jit(lambda task: inputs.model.apply(run.variables, task, method="classify").logits)(task)

    support, query = np.split(split.pixels[episode.rows], [shape.way * shape.shot])
    by_class = {
        split.classes[label]: shots for label, shots in zip(episode.classes, np.split(support, shape.way), strict=True)
    }
    ours = Classifier.fit(by_class, workdir, head="run").rule.logits(embed(query, workdir))
    np.testing.assert_allclose(ours, expected[:, np.argsort(episode.classes)], rtol=1e-4, atol=1e-5)


def test_a_semantic_head_reads_new_classes_from_their_names_or_a_table(folders, tiny_run):
    with pytest.raises(InputError, match="pass --attributes"):
        Classifier.fit("support", tiny_run)
    values = write_vectors(folders / "a.csv", sorted(COLOURS), width=18)
    assert np.array_equal(Classifier.fit("support", tiny_run, attributes="a.csv").support.knowledge.semantics, values)

    columns = load_run(tiny_run).record["columns"][0]
    lines = [
        ["class", *columns[::-1]],
        *([name, *row[::-1]] for name, row in zip(sorted(COLOURS), values, strict=True)),
    ]
    (folders / "reversed.csv").write_text("\n".join(",".join(map(str, line)) for line in lines), encoding="utf-8")
    assert np.array_equal(
        Classifier.fit("support", tiny_run, attributes="reversed.csv").support.knowledge.semantics, values
    )

    (folders / "words.txt").write_text("on 1 1\nsky 2 0\nblue 4 0\nred 0 1\ngreen 0 5\n")
    run_experiment(tiny_config(UNTRAINED | {"semantics.path": folders / "words.txt"}), folders / "run")
    (folders / "names.csv").write_text("class,name\n=red,red\n<b>grün,green\n", encoding="utf-8")
    fitted = Classifier.fit("support", "run", names="names.csv")
    assert fitted.support.knowledge.semantics.tolist() == [[0, 5], [0, 1], [3, 0]]
    fitted.save("c.safetensors")
    assert Classifier.load("c.safetensors").predict("new", top=3) == fitted.predict("new", top=3)


def test_the_temperature_undoes_overconfidence():
    random = np.random.RandomState(0)
    true_logits = 1.5 * random.standard_normal((4000, 8))
    labels = (true_logits + random.gumbel(size=true_logits.shape)).argmax(1)
    temperature, right = fit_temperature(7 * true_logits, labels), true_logits.argmax(1) == labels
    assert temperature == pytest.approx(7, rel=0.1)
    assert calibration_error(softmax(7 * true_logits / temperature).max(1), right) < 0.04
    assert calibration_error(softmax(7 * true_logits).max(1), right) > 0.3


def test_a_classifier_of_a_later_format_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("fsljax.formats.weights.FORMAT_VERSION", 99)
    save_weights(tmp_path / "c.safetensors", {"a": np.zeros(1)}, classifier=json.dumps({}))
    with pytest.raises(InputError, match="has format 99"):
        Classifier.load(tmp_path / "c.safetensors")


def test_evaluate_features():
    random, labels = np.random.RandomState(0), np.array(list("abcdefgh") * 25)
    noise = random.standard_normal((200, 8))
    assert evaluate_features(noise, labels, episodes=300).accuracy == pytest.approx(20, abs=3)
    assert evaluate_features(noise + 30 * np.eye(8)[np.arange(200) % 8], labels, episodes=300) == (100, 0, 300)


def test_bad_support_is_named(tmp_path, plain_run):
    with pytest.raises(InputError, match="at least two"):
        Classifier.fit(write_class_folders(tmp_path, demo_images(classes=1)), plain_run)
    with pytest.raises(InputError, match=r"classes b have no readable image.*float64"):
        Classifier.fit({"a": blots(0, 1), "b": [np.zeros((9, 9, 3))]}, plain_run, skip_unreadable=True)
    with pytest.raises(InputError, match="uses no semantics"):
        Classifier.fit({"a": blots(0, 1), "b": blots(9, 1)}, plain_run, names="names.csv")
    assert audit_labels(Classifier.fit({"a": blots(0, 1), "b": blots(99, 1)}, plain_run)).unchecked == ["a", "b"]


def test_a_saved_classifier_remembers_whether_it_is_exact(tmp_path):
    features = np.eye(4), ["a", "a", "b", "b"]
    for exact in (True, False):
        Classifier.fit(features, exact=exact).save(tmp_path / "saved")
        assert Classifier.load(tmp_path / "saved").encoder.exact == exact
    with pytest.raises(InputError, match="made without --exact"):
        Classifier.fit(features, extending=Classifier.load(tmp_path / "saved"), exact=True)
    assert Classifier.load(ROOT / "tests/stored/v1/classifier.safetensors").encoder.exact
