"""The commands for a user's own images. They return 1 if some image was unreadable."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fsljax.data.images import is_image_name
from fsljax.errors import InputError, listed

if TYPE_CHECKING:
    from fsljax.classify.classifier import Classifier

NONE_OF_THESE = "none of these"


def predict(
    images: list[str],
    support: Path | None,
    classifier: Path | None,
    out: Path,
    top: int,
    threshold: float,
    **options: Any,
) -> int:
    """Classify images, given a few labelled ones."""
    if bool(support) == bool(classifier):
        raise InputError("give either --support DIR or --classifier FILE")
    if not 0 <= threshold <= 1:
        raise InputError(f"--threshold {threshold} is not a probability: give a number from 0 to 1")
    from fsljax.classify.inputs import gather_images

    if missing := [name for name in images if not Path(name).expanduser().exists()]:
        raise InputError(f"{missing[0]} does not exist: name image files or folders")
    paths = gather_images(images).names
    if not paths:
        raise InputError(f"found no images in {' '.join(images)}")
    if support:
        fitted = _fit(support, [out], options)
    elif given := [name for name, value in options.items() if value]:
        raise InputError(f"--{given[0]} has no effect on a saved classifier: leave it out, or use --support")
    else:
        from fsljax.classify.classifier import Classifier

        _check_outputs([out], [classifier])
        fitted = Classifier.load(str(classifier))
    from fsljax.formats.tables import write_table

    problems = {}

    def rows() -> Iterator[list[Any]]:
        for prediction in fitted.stream(paths, top):
            if prediction.problem:
                problems[prediction.path] = prediction.problem
                continue
            ranked = [
                cell
                for label, p in zip(prediction.labels, prediction.probabilities, strict=True)
                for cell in (label, round(p, 4))
            ]
            yield [
                prediction.path,
                NONE_OF_THESE if prediction.probabilities[0] < threshold else ranked[0],
                *ranked[1:],
            ]

    more = [
        f"{column}_{rank}"
        for rank in range(2, min(top, len(fitted.classes)) + 1)
        for column in ("label", "probability")
    ]
    write_table(out, ["path", "label", "probability", *more], rows())
    print(f"Wrote {len(paths) - len(problems):,} predictions to {out}")
    return _report_unreadable(fitted.unreadable | problems)


def fit(support: Path, out: Path, **options: Any) -> int:
    """Save a classifier for later, as one self-contained file."""
    fitted = _fit(support, [out], options)
    fitted.save(out)
    print(f"Wrote {out}. Use it with: fsljax predict --classifier {out} IMAGES")
    return _report_unreadable(fitted.unreadable)


def audit(support: Path, out: Path, **options: Any) -> int:
    """Rank labelled images by how doubtful their label is."""
    gallery = out.with_suffix(".html")
    if gallery == out:
        raise InputError(f"--out names the table, and the gallery goes beside it: use {out.with_suffix('.csv')}")
    fitted = _fit(support, [out, gallery], options)
    from fsljax.classify.audit import audit_labels, write_gallery
    from fsljax.formats.tables import write_table

    result, notes = audit_labels(fitted), []
    if result.unchecked:
        notes.append(f"{len(result.unchecked)} classes have a single image, which cannot be checked and gets doubt 0.")
    write_table(
        out, ["path", "label", "suggested", "doubt"], ([*row[:3], float(f"{row.doubt:.6g}")] for row in result.images)
    )
    write_gallery(gallery, result, [_summary(fitted), *notes])
    notes += [
        f"Confused: {count} labelled '{label}' look like '{other}'" for label, other, count in result.confusions[:5]
    ]
    print(*notes, f"Wrote {out} and {gallery}", sep="\n")
    return _report_unreadable(fitted.unreadable)


def _fit(support: Path, outputs: list[Path], options: Mapping[str, Any]) -> Classifier:
    from fsljax.classify.inputs import gather_labelled

    _, table = gather_labelled(support, options["labels"])
    if loose := [path.name for path in support.expanduser().iterdir() if not table and is_image_name(path.name)]:
        print(f"fsljax: not used, because they are in no class folder: {listed(sorted(loose))}", file=sys.stderr)
    _check_outputs(outputs, [table, *options.values()])
    from fsljax.classify.classifier import Classifier

    fitted = Classifier.fit(support, **{name: value for name, value in options.items() if value}, skip_unreadable=True)
    print(_summary(fitted))
    return fitted


def _check_outputs(outputs: list[Path], inputs: list[Any]) -> None:
    for out in outputs:
        is_input = any(name and Path(name).expanduser().resolve() == out.resolve() for name in inputs)
        if is_input or out.is_dir() or is_image_name(out.name):
            raise InputError(f"--out would overwrite {out}, which is an input, an image or a folder: name another file")


def _summary(fitted: Classifier) -> str:
    counts = f"{len(fitted.classes)} classes, {len(fitted.labels):,} labelled images."
    if quality := fitted.held_out_quality():
        return f"{counts} Leave-one-out accuracy {quality[0]:.1%}, calibration error {quality[1]:.3f}."
    return f"{counts} With one image a class, accuracy cannot be estimated nor probabilities calibrated on them."


def _report_unreadable(problems: Mapping[str, str]) -> int:
    for path, problem in problems.items():
        print(f"fsljax: skipped {path}: {problem}", file=sys.stderr)
    return int(bool(problems))
