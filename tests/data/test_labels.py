"""A folder gives its true classes, or a message that names the cause."""

import json
import unicodedata
from pathlib import Path

import pytest
from PIL import Image

from fsljax import InputError
from fsljax.classify.inputs import gather_labelled
from fsljax.data.layouts import open_source


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(images, tables=None):
    for name in images:
        (path := Path("set", name)).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(path, "PNG")
    for name, content in (tables or {}).items():
        Path("set", name).write_bytes(content.encode() if isinstance(content, str) else content)


def as_support():
    return {
        label: [Path(name).stem.lower() for name in found.names] for label, found in gather_labelled("set")[0].items()
    }


def as_data(split="test", rule="test"):
    listing, found = open_source("set", rule).read(split), {}
    for class_id, name in sorted(zip(listing.class_ids, listing.names, strict=True)):
        found.setdefault(class_id, []).append(Path(name).stem.lower())
    return found


FLAT, DAYS, BY_CLASS = (
    ["a.png", "b.png", "c.png"],
    ["day1/a.png", "day1/b.png", "day2/c.png"],
    ["cat/a.png", "dog/b.png", "dog/c.png"],
)
LABELS = "filename,label\na.png,cat\nb.png,dog\nc.png,dog\n"
LINES = [
    json.dumps({"file_name": name, "label": label}) for name, label in zip(FLAT, ("cat", "dog", "dog"), strict=True)
]
FORMS = {
    "days and a table": (DAYS, {"labels.csv": "path,label\nday1/a.png,cat\nday1\\b.png,dog\n./day2/c.png,dog"}),
    "days and bare names": (DAYS, {"annotations.csv": LABELS}),
    "Hugging Face's csv": (FLAT, {"metadata.csv": LABELS.replace("filename", "file_name")}),
    "Hugging Face's jsonl": (FLAT, {"metadata.jsonl": "\n".join(LINES) + "\n"}),
    "Kaggle's": (
        ["train/a.jpg", "train/b.jpg", "train/c.jpg", "test/z.jpg"],
        {"labels.csv": "id,breed\na,cat\nb,dog\nc,dog\n", "sample_submission.csv": "id,cat,dog\nz,0.5,0.5\n"},
    ),
    "Roboflow's": (
        [*FLAT, "z.png"],
        {"_classes.csv": "filename, Unlabeled, cat, dog\na.png, 0, 1, 0\nb.png,0,0,1\nc.png,0,0,1\nz.png,1,0,0"},
    ),
    "EasyFSL's": (
        [f"images/{name}" for name in BY_CLASS],
        {"x.csv": "class_name,image_name\ncat,a.png\ndog,b.png\ndog,c.png"},
    ),
    "FEAT's": (FLAT, {"x.csv": "filename, label, concept_label\na.png,cat,6,12\nb.png,dog,1,2\nc.png,dog,0,0\n"}),
    "other letter case": (["A.PNG", "b.png", "c.png"], {"labels.csv": LABELS}),
    "earlier predictions": (FLAT, {"x.csv": LABELS, "predictions.csv": "path,label,probability\na.png,dog,1\n"}),
    "folders and a table that agrees in part": (
        BY_CLASS,
        {"labels.csv": "filename,label\ncat/a.png,cat\ngone.png,dog"},
    ),
    "folders and their numbers": (BY_CLASS, {"train.csv": "filename,label\na.png,0\nb.png,1\n"}),
    "folders and a list of classes": (BY_CLASS, {"labels.csv": "id,label\n0,cat\n1,dog\n"}),
    "folders and captions": (BY_CLASS, {"metadata.csv": "file_name,text\ncat/a.png,a cat\n"}),
    "folders and names": (BY_CLASS, {"names.csv": "class,name\ncat,house cat\n"}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_classes_as_support_and_as_data(form):
    make(*FORMS[form])
    assert as_support() == as_data() == {"cat": ["a"], "dog": ["b", "c"]}


def test_split_folders_may_each_hold_a_table():
    make([f"test/{name}" for name in FLAT], {"test/metadata.csv": LABELS})
    assert as_data(rule="auto") == {"cat": ["a"], "dog": ["b", "c"]}


def test_easyfsls_lists_find_namesakes_by_their_class():
    make(["images/cat/1.png", "images/dog/1.png"], {"test.csv": "class_name,image_name\ndog,1.png\ncat,1.png\n"})
    listing = open_source("set").read("test")
    assert list(zip(listing.class_ids, listing.names, strict=True)) == [("dog", "dog/1.png"), ("cat", "cat/1.png")]


def test_images_that_a_table_omits_are_named(messages):
    make([*FLAT, "z.png"], {"labels.csv": LABELS})
    as_support()
    assert messages == ["Warning: 1 images have no label in set/labels.csv, and are not used: set/z.png"]


NFC, NFD = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))


@pytest.mark.parametrize(
    ("images", "tables", "cause"),
    [
        (["Dog/a.png", "dog/b.png"], {}, "'Dog' and 'dog', which differ only"),
        ([f"{NFC}/a.png", f"{NFD}/b.png"], {}, "differ only in how they are typed"),
        (
            FLAT,
            {"labels.csv": 'filename,label,note\na.png,cat,\nb.png,dog,5" tall\nc.png,dog,"big\nz.png,cat,'},
            "line 4: a quote",
        ),
        (DAYS, {"labels.csv": LABELS.replace("filename,label", "photo,animal")}, "starts with photo, animal"),
        (FLAT, {"labels.csv": LABELS.replace("label", "animal")}, "needs a column 'label', and has filename, animal"),
        (DAYS, {"x.csv": LABELS.encode("utf-16")}, "save it as UTF-8"),
        (DAYS, {"x.csv": LABELS, "y.csv": LABELS}, "several tables"),
        (["day1/a.png", "day2/a.png"], {"labels.csv": "filename,label\na.png,cat\n"}, "fits both"),
        (FLAT, {"_classes.csv": "filename,cat,dog\na.png,1,1\n"}, "line 2: the image has the labels cat, dog"),
        (FLAT, {"labels.csv": LABELS + "./a.png,dog\n"}, "line 5: './a.png' is already on line 2"),
        (FLAT, {"labels.csv": LABELS.replace("cat", "cat, tabby")}, "line 2: there are more values"),
    ],
    ids=range(11),
)
def test_what_is_ambiguous_is_refused_by_its_cause(images, tables, cause):
    make(images, tables)
    for read in (as_support, as_data):
        with pytest.raises(InputError, match=cause):
            read()


@pytest.mark.parametrize("splits", [("train", "val"), ("seg_train", "seg_test"), ("Training", "Test set", "extra")])
def test_splits_are_not_taken_for_classes(splits):
    make([f"{split}/{label}/a.png" for split in splits for label in ("kettle", "ladle")])
    with pytest.raises(InputError, match="look like splits, and not like classes: name one of them"):
        as_support()


def test_classes_may_be_called_train_and_base_or_have_splits_inside():
    make(["train/a.png", "base/b.png", "test tube/c.png", "bus/train/d.png", "bus/val/e.png"])
    assert list(as_support()) == ["base", "bus", "test tube", "train"]


def test_rival_spellings_are_refused_across_splits_and_in_python():
    make(["train/Dog/a.png", "test/dog/b.png"])
    with pytest.raises(InputError, match="differ only"):
        open_source("set")
    with pytest.raises(InputError, match="differ only"):
        gather_labelled({1: [], "1": []})


@pytest.mark.parametrize("target", ["..", "../..", "."])
def test_a_link_back_up_adds_nothing(target):
    make(BY_CLASS)
    Path("set/cat/up").symlink_to(target)
    Path("set/self").symlink_to(".")
    assert as_support() == as_data() == {"cat": ["a"], "dog": ["b", "c"]}


@pytest.mark.parametrize(
    ("link", "target", "cause"),
    [
        ("bird", "gone", "link to gone, which does not exist"),
        ("cat/more", "../dog", "into the class dog"),
        ("pup", "dog", "one folder"),
    ],
)
def test_links_that_lose_or_double_a_class_are_refused(link, target, cause):
    make(BY_CLASS)
    Path("set", link).symlink_to(target)
    for read in (as_support, as_data):
        with pytest.raises(InputError, match=cause):
            read()


def test_a_linked_class_folder_is_a_class():
    make([*BY_CLASS, "../elsewhere/d.png"])
    Path("set/bird").symlink_to("../elsewhere")
    assert as_support()["bird"] == ["d"]
