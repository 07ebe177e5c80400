"""Any labelled image data set of TensorFlow Datasets. Its splits are merged, then split by class."""

from pathlib import Path

from fsljax.base.errors import InputError, missing_extra
from fsljax.base.files import stamp
from fsljax.data.source import Listing, Source, assign_splits, is_drawn
from fsljax.data.tensorflow import import_tensorflow


def open_tfds(name: str, rule: str) -> Source:
    import_tensorflow(f"data.root=tfds:{name}")
    try:
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise missing_extra(f"data.root=tfds:{name}", "tf") from error
    try:
        builder = tfds.builder(name)
        builder.download_and_prepare()
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"TFDS could not prepare '{name}': {cause}. Check the name and the network") from error

    features = builder.info.features
    image, label = builder.info.supervised_keys or ("image", "label")
    kinds = {image: tfds.features.Image, label: tfds.features.ClassLabel}
    if not all(key in features and isinstance(features[key], kind) for key, kind in kinds.items()):
        raise InputError(f"the TFDS data set '{name}' is not one of images with class labels: choose another")
    class_ids = features[label].names
    members = assign_splits(class_ids, rule)

    def read(split: str) -> Listing:
        wanted, examples = set(members[split]), []
        for part in sorted(builder.info.splits):
            encoded = builder.as_dataset(split=part, decoders={image: tfds.decode.SkipDecoding()})
            batches = encoded.map(lambda example: (example[image], example[label])).batch(1024)
            pairs = (pair for batch in batches.as_numpy_iterator() for pair in zip(*batch, strict=True))
            examples += [
                (class_ids[number], f"{part}/{index}", content)
                for index, (content, number) in enumerate(pairs)
                if number >= 0 and class_ids[number] in wanted  # Unlabelled examples have -1.
            ]
        return Listing(*zip(*examples, strict=True))

    state = stamp(sorted(Path(builder.data_dir).glob("*"))) + repr((builder.info.full_name, members))
    return Source(f"TFDS {builder.info.full_name}", tuple(members), state, read, drawn_split=is_drawn(class_ids, rule))
