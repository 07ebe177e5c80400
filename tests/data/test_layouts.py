import io
import os
import pickle
import shutil

import numpy as np
import pytest
import scipy.io
from PIL import Image

from fsljax.base.errors import InputError
from fsljax.data import benchmarks
from fsljax.data.images import Resize
from fsljax.data.layouts import open_source
from fsljax.data.store import Dataset
from fsljax.formats.matlab import load_mat
from fsljax.semantics.keyed import rows_for
from tests.helpers import demo_images, write_class_folders, write_split_folders


def dataset(root, rule="auto", size=16):
    return Dataset(open_source(str(root), rule), Resize(size))


def random_images(benchmark, each=2):
    random = np.random.RandomState(0)
    return {
        split: {class_id: random.randint(256, size=(each, 16, 16, 3), dtype=np.uint8) for class_id in names}
        for split, names in benchmarks.classes_of(benchmark).items()
    }


def dump(path, content, protocol=2):
    path.write_bytes(pickle.dumps(content, protocol))


def png(image):
    content = io.BytesIO()
    Image.fromarray(image).save(content, "PNG")
    return content.getvalue()


def write_layout(layout, root, split, classes):
    ids = list(classes)[::-1]  # No layout promises an order.
    images, labels = np.concatenate([classes[class_id] for class_id in ids]), np.arange(len(ids)).repeat(2)
    other_name = {"train": "base", "val": "validation", "test": "novel"}[split]
    if layout in ("folders", "other folder names", "wrapped", "unsplit"):
        inside = {"folders": split, "other folder names": other_name, "wrapped": f"mini/{split}", "unsplit": ""}[layout]
        write_class_folders(root / inside, classes)
    elif layout in ("csv", "csv in split/"):
        for folder in ("images", "split"):
            (root / folder).mkdir(exist_ok=True)
        lines = ["filename,label"]
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            (root / "images" / f"{split}{index:04d}.JPEG").write_bytes(png(image))
            lines.append(f"{split}{index:04d}.JPEG,{ids[label]}")
        (root / ("split" if "/" in layout else "") / f"{split}.csv").write_text("\n".join(lines))
    elif layout == "cache":
        members = {class_id: [2 * n, 2 * n + 1] for n, class_id in enumerate(ids)}
        dump(root / f"mini-imagenet-cache-{split}.pkl", {"image_data": images, "class_dict": members}, 5)
    elif layout == "cache with bytes keys":
        members = {class_id.encode(): np.array([2 * n, 2 * n + 1]) for n, class_id in enumerate(ids)}
        name = "validation" if split == "val" else split
        dump(root / f"mini-imagenet-cache-{name}.pkl", {b"image_data": images, b"class_dict": members}, 3)
    elif layout == "category":
        content = {"data": images, "labels": list(labels + 64), "catname2label": {c: n + 64 for n, c in enumerate(ids)}}
        dump(root / f"miniImageNet_category_split_{'train_phase_train' if split == 'train' else split}.pickle", content)
    else:
        names = [benchmarks.name_of(class_id) for class_id in ids]
        if layout == "tiered png":
            dump(root / f"{split}_images_png.pkl", [np.frombuffer(png(image), np.uint8)[:, None] for image in images])
            dump(root / f"{split}_labels.pkl", {"label_specific": labels, "label_specific_str": names})
        else:
            np.savez(root / f"{split}_images.npz", images=images[..., ::-1])
            dump(
                root / f"{split}_labels.pkl",
                {b"label_specific": labels, b"label_specific_str": [n.encode() for n in names]},
            )


MINI_LAYOUTS = [
    "folders",
    "other folder names",
    "wrapped",
    "unsplit",
    "csv",
    "csv in split/",
    "cache",
    "cache with bytes keys",
    "category",
]


@pytest.mark.parametrize(
    ("benchmark", "layout"),
    [
        *(("miniimagenet", layout) for layout in MINI_LAYOUTS),
        ("tieredimagenet", "tiered png"),
        ("tieredimagenet", "tiered npz"),
        ("cifar_fs", "unsplit"),
    ],
)
def test_every_layout_gives_the_same_store(tmp_path, benchmark, layout):
    images = random_images(benchmark)
    for split, classes in images.items():
        write_layout(layout, tmp_path, split, classes)
    found = dataset(tmp_path)
    assert found.benchmark == benchmark
    for split, classes in images.items():
        assert found[split].classes == sorted(classes)
        assert np.array_equal(found[split].pixels, np.concatenate([classes[name] for name in sorted(classes)]))
        assert np.array_equal(found[split].labels, np.arange(len(classes)).repeat(2))


def test_arrays_with_bare_labels_keep_their_order(tmp_path):
    images = np.random.RandomState(0).randint(256, size=(12, 16, 16, 3), dtype=np.uint8)
    np.savez(tmp_path / "test_images.npz", images=images)
    dump(tmp_path / "test_labels.pkl", {"labels": list(range(5, 17))})
    assert np.array_equal(dataset(tmp_path)["test"].pixels, images[..., ::-1])


def test_tfds_with_a_real_builder(tmp_path, monkeypatch):
    tfds = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)  # Or it asks the network for metadata.
    images = random_images("cifar_fs")
    by_class = {class_id: pair for classes in images.values() for class_id, pair in classes.items()}
    write_class_folders(tmp_path / "files", by_class)

    class LocalCifar(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=list(by_class))}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, manager):
            return {"train": self._generate_examples("000.png"), "test": self._generate_examples("001.png")}

        def _generate_examples(self, name):
            return ((label, {"image": tmp_path / "files" / label / name, "label": label}) for label in by_class)

    found = dataset("tfds:local_cifar")
    assert found.benchmark == "cifar_fs"
    for split, classes in images.items():  # The builder's test split comes before its train split.
        assert np.array_equal(found[split].pixels, np.concatenate([classes[name][::-1] for name in sorted(classes)]))


@pytest.mark.real_data
def test_cub_with_its_real_attribute_files(tmp_path, real_data):
    root = shutil.copytree(real_data / "cub", tmp_path / "CUB_200_2011", copy_function=shutil.copyfile)
    root.chmod(0o755)
    for classes in random_images("cub", each=1).values():
        write_class_folders(root / "images", classes)
    found = dataset(tmp_path)
    assert (found.benchmark, [len(split.classes) for split in found.splits]) == ("cub", [100, 50, 50])
    attributes = found.source.attributes()
    assert attributes.columns[1] == "has_bill_shape::dagger"
    rows = rows_for(attributes, found["train"].classes)
    assert rows.shape == (100, 312) and rows.max() == 1
    assert rows[0, 4] == pytest.approx(0.598540146)

    path = root / "attributes" / "class_attribute_labels_continuous.txt"
    lines = path.read_text().splitlines()
    for broken, message in [(lines[6] + " 1.0", "line 7: 313 values"), ("x" + lines[6], "line 7: could not convert")]:
        path.write_text("\n".join([*lines[:6], broken, *lines[7:]]))
        with pytest.raises(InputError, match=message):
            found.source.attributes()


@pytest.mark.parametrize("folder", ["SUNAttributeDB", "attributes"])
def test_sun_matches_attributes_to_images(tmp_path, folder):
    names = ["a/abbey/sun_b.jpg", "misc/x.jpg", "a/arena/hockey/sun_c.jpg", "a/abbey/sun_a.jpg", "outliers/y.jpg"]
    for name in names:
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20, 20)).save(tmp_path / "images" / name)
    (tmp_path / folder).mkdir()
    values = np.random.RandomState(0).rand(5, 102)
    scipy.io.savemat(tmp_path / folder / "images.mat", {"images": np.array(names, object)[:, None]})
    scipy.io.savemat(tmp_path / folder / "attributeLabels_continuous.mat", {"labels_cv": values})
    found = dataset(tmp_path)
    assert found["train"].classes == ["abbey", "arena_hockey"]
    np.testing.assert_allclose(rows_for(found.source.attributes(), found["train"].image_names), values[[3, 0, 2]], 1e-6)


def test_a_matlab_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    hidden = np.empty(1, object)  # A cell, whose own shape is small.
    hidden[0] = np.zeros(200_000)
    scipy.io.savemat(tmp_path / "a.mat", {"images": hidden}, do_compression=True)
    assert len(load_mat(tmp_path / "a.mat", "images")) == 200_000
    monkeypatch.setattr("fsljax.formats.matlab.MOST_BYTES", 1 << 20)
    with pytest.raises(InputError, match="more than the limit of 1 MiB"):
        load_mat(tmp_path / "a.mat", "images")


def test_own_classes_get_a_seeded_split_or_the_one_in_a_table(tmp_path):
    root = write_class_folders(tmp_path / "own", demo_images(classes=16, each=1))

    def classes(rule):
        return [split.classes for split in dataset(root, rule).splits]

    assert list(map(len, classes("auto"))) == [6, 5, 5]
    assert classes("auto") == classes("0") != classes("1")
    first, second, *_ = classes("test")[0]
    (tmp_path / "split.csv").write_text(f"Class;Split\n{first.upper()};Novel\n{second};base\n")
    assert classes(str(tmp_path / "split.csv")) == [[second], [first]]


def test_the_store_follows_every_change_to_the_images(tmp_path):
    write_split_folders(tmp_path, classes=2, each=2)
    path = next(tmp_path.glob("test/*/000.png"))
    Image.new("RGB", (32, 32), "red").save(path, "BMP")
    contents, before = [dataset(tmp_path)["test"].content], path.stat()

    Image.new("RGB", (32, 32), "blue").save(path, "BMP")  # The same size, and then the same time.
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    contents.append(dataset(tmp_path)["test"].content)
    shutil.copy(path, path.with_name("more.png"))
    contents.append(dataset(tmp_path)["test"].content)
    path.with_name("001.png").unlink()
    contents += [dataset(tmp_path)["test"].content, dataset(tmp_path, size=20)["test"].content]
    assert len(set(contents)) == 5


@pytest.mark.parametrize("name", ["pixels.npy", "labels.npy", "names.json"])
def test_a_truncated_store_is_rebuilt(empty_cache, name):
    pixels = np.array(dataset("demo")["val"].pixels)
    (path,) = empty_cache.glob(f"stores/*/{name}")
    os.truncate(path, path.stat().st_size // 2)
    assert np.array_equal(dataset("demo")["val"].pixels, pixels)


def test_training_crops_come_from_a_larger_whole_copy():
    small, exact = dataset("demo", size=16), dataset("demo", size=32)
    assert small.for_cropping("val", 1.5).pixels.shape[1:] == (24, 24, 3)
    assert small.for_cropping("val", 3.5).pixels.shape[1:] == (32, 32, 3)
    assert exact.for_cropping("val", 3.5) is exact["val"]


def test_cub_can_be_cropped_to_its_boxes(tmp_path):
    name, picture = "001.Black_footed_Albatross/000.png", np.random.RandomState(0).randint(256, size=(40, 50, 3))
    write_class_folders(tmp_path / "images", {name.split("/")[0]: [picture.astype(np.uint8)]})
    (tmp_path / "attributes").mkdir()
    (tmp_path / "classes.txt").touch()
    (tmp_path / "images.txt").write_text(f"7 {name}\n")
    (tmp_path / "bounding_boxes.txt").write_text("7 34.0 5.0 20.0 16.0\n")  # It reaches past the edge, as some do.
    assert dataset(tmp_path)["train"].sizes.tolist() == [[50, 40]]
    cropped = Dataset(open_source(str(tmp_path), boxes=True), Resize(16))
    assert np.array_equal(cropped["train"].pixels[0], picture[5:21, 34:])
    with pytest.raises(InputError, match="only CUB has bounding boxes"):
        open_source("demo", boxes=True)


def test_an_image_in_two_splits_is_reported(tmp_path):
    write_split_folders(tmp_path, classes=2, each=2)
    source, target = next(tmp_path.glob("train/*/000.png")), next(tmp_path.glob("test/*/001.png"))
    shutil.copy(source, target)
    assert dataset(tmp_path).repeated_images() == [
        (str(source.relative_to(tmp_path)), str(target.relative_to(tmp_path)))
    ]


def test_bad_folders_are_named(tmp_path):
    with pytest.raises(InputError, match=r"holds no data set.*Accepted:.*image-net\.org"):
        dataset(tmp_path)
    write_split_folders(tmp_path, classes=2, each=1)
    (tmp_path / "val" / "hollow").mkdir()
    with pytest.raises(InputError, match="without images: hollow"):
        dataset(tmp_path)
    (tmp_path / "val" / "hollow" / "x.jpg").write_text("no")
    with pytest.raises(InputError, match=r"val/hollow/x\.jpg: it is not an image"):
        dataset(tmp_path)["val"]
