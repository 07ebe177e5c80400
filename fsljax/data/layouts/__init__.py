"""Recognises how a data set is laid out. One file a family of layouts."""

from fsljax.base.errors import InputError
from fsljax.base.files import local_path
from fsljax.data.finding import subfolders
from fsljax.data.labels import has_label_columns, tables_in
from fsljax.data.layouts import cub, demo, features, folders, pickled, sun, tfds
from fsljax.data.source import Source

_ACCEPTED = (
    "Accepted: {train,val,test}/<class>/ or <class>/ folders of images, images beside a labels.csv, "
    "images/ with {train,val,test}.csv, "
    "miniImageNet's and tieredImageNet's .pkl, .pickle and .npz files, CUB_200_2011, SUN Attribute, "
    "files of features, tfds:NAME and demo. "
    "miniImageNet and tieredImageNet derive from ImageNet (image-net.org) and do not download by themselves: "
    "docs/data.md says where to get them"
)
_OPENERS = (cub.open_cub, sun.open_sun, pickled.open_pickled, folders.open_listed, folders.open_split_folders)


def open_source(root: str, split_rule: str = "auto", *, boxes: bool = False) -> Source:
    source = _recognise(root, split_rule)
    if not boxes:
        return source
    if not source.cropped_to_boxes:
        raise InputError(f"only CUB has bounding boxes, and this is {source.layout}: set data.crop_to_boxes=False")
    return source.cropped_to_boxes()


def _recognise(root: str, split_rule: str) -> Source:
    if root == "demo" or root.startswith("demo:"):
        return demo.open_demo(root.partition(":")[2])
    if root.startswith("tfds:"):
        return tfds.open_tfds(root.removeprefix("tfds:"), split_rule)
    if not root:
        raise InputError(f"data.root is not set: pass --config.data.root=FOLDER. {_ACCEPTED}")
    folder = local_path(root).resolve()
    if source := features.open_features(root, split_rule):
        return source
    if not folder.is_dir():
        raise InputError(f"data.root={root} is not a folder (unpack an archive first). {_ACCEPTED}")

    inside = subfolders(folder)
    places = [folder, *inside] if len(inside) == 1 else [folder]  # Archives unpack into a folder of their own.
    for place in places:
        for opener in _OPENERS:
            if source := opener(place, split_rule):
                return source
    is_labelled = any(map(has_label_columns, tables_in(folder)))
    if source := folders.open_class_folders(folder if is_labelled else places[-1], split_rule):
        return source
    raise InputError(f"data.root={root} holds no data set that fsljax knows. {_ACCEPTED}")
