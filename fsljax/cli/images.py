"""The commands for a user's own images. They return 1 if some image was unreadable."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fsljax.base.errors import InputError
from fsljax.base.outputs import check_output, is_stream, say, write_output
from fsljax.classify.inputs import gather_images, gather_labelled, input_files
from fsljax.config.files import register_from
from fsljax.data.finding import is_image_name
from fsljax.data.labels import AUDIT_HEADER, PREDICTIONS_HEADER, header_signature, tables_in
from fsljax.formats.delimited import to_csv

if TYPE_CHECKING:
    from fsljax.classify.classifier import Classifier

NONE_OF_THESE = "none of these"
PREDICTIONS, CLASSIFIER, AUDIT = "predictions.csv", "classifier.safetensors", "audit.csv"
_GALLERY_TITLE = "Label audit"


class _Output(NamedTuple):
    path: Path
    signature: bytes | None  # What an existing file must hold to be replaced, if the user did not name it.


def _output(named: Path | None, default: str | Path, signature: bytes) -> _Output:
    return _Output(named.expanduser(), None) if named else _Output(Path(default), signature)


def predict(
    images: list[str],
    support: Path | None,
    classifier: Path | None,
    out: Path | None,
    top: int,
    threshold: float,
    config: str | None,
    **options: Any,
) -> int:
    """Classify images, given a few labelled ones."""
    register_from(config)
    if bool(support) == bool(classifier):
        raise InputError("give either --support DIR or --classifier FILE")
    if not 0 <= threshold <= 1:
        raise InputError(f"--threshold {threshold} is not a probability: give a number from 0 to 1")
    if missing := [name for name in images if not Path(name).expanduser().exists()]:
        raise InputError(f"{missing[0]} does not exist: name image files or folders")
    paths = gather_images(images).names
    if not paths:
        raise InputError(f"found no images in {' '.join(images)}")
    output = _output(out, PREDICTIONS, header_signature(PREDICTIONS_HEADER))
    if support:
        fitted = _fit(support, [output], options, [*paths, config or ""])
    elif given := [name for name, value in options.items() if value]:
        raise InputError(f"--{given[0]} has no effect on a saved classifier: leave it out, or use --support")
    else:
        from fsljax.classify.classifier import Classifier

        _check_outputs([output], [*input_files(None, [classifier, config]), *paths])
        fitted = Classifier.load(str(classifier))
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
    write_output(output.path, to_csv([*PREDICTIONS_HEADER, *more], rows()))
    say(output.path, f"Wrote {len(paths) - len(problems):,} predictions to {output.path}")
    return _report_unreadable(fitted.unreadable | problems)


def fit(support: Path, out: Path | None, config: str | None, **options: Any) -> int:
    """Save a classifier for later, as one self-contained file."""
    register_from(config)
    output = _output(out, CLASSIFIER, b'"classifier":"{')
    fitted = _fit(support, [output], options, [config or ""])
    fitted.save(output.path)
    say(output.path, f"Wrote {output.path}. Use it with: fsljax predict --classifier {output.path} IMAGES")
    return _report_unreadable(fitted.unreadable)


def audit(support: Path, out: Path | None, gallery: Path | None, config: str | None, **options: Any) -> int:
    """Rank labelled images by how doubtful their label is."""
    register_from(config)
    outputs = [table := _output(out, AUDIT, header_signature(AUDIT_HEADER))]
    if gallery or not is_stream(table.path):  # A stream has nothing beside it.
        outputs.append(_output(gallery, table.path.with_suffix(".html"), f"<title>{_GALLERY_TITLE}<".encode()))
    if len({output.path.resolve() for output in outputs}) < len(outputs):
        raise InputError(f"the table and the gallery would both be {table.path}: give --out a name such as audit.csv")
    fitted = _fit(support, outputs, options, [config or ""])
    from fsljax.classify.audit import audit_labels, gallery_page

    result, notes = audit_labels(fitted), []
    if result.unchecked:
        notes.append(f"{len(result.unchecked)} classes have a single image, which cannot be checked and gets doubt 0.")
    write_output(table.path, to_csv(AUDIT_HEADER, ([*row[:3], float(f"{row.doubt:.6g}")] for row in result.images)))
    for page in outputs[1:]:
        write_output(page.path, gallery_page(result, _GALLERY_TITLE, [_summary(fitted), *notes]))
    notes += [
        f"Confused: {count} labelled '{label}' look like '{other}'" for label, other, count in result.confusions[:5]
    ]
    say(table.path, *notes, f"Wrote {' and '.join(str(output.path) for output in outputs)}")
    return _report_unreadable(fitted.unreadable)


def _fit(support: Path, outputs: list[_Output], options: Mapping[str, Any], more: Sequence[str]) -> Classifier:
    by_class, table = gather_labelled(support, options["labels"])
    images = [name for found in by_class.values() for name in found.names]
    tables = [table, *tables_in(support.expanduser()), options["names"], options["semantics"], options["attributes"]]
    _check_outputs(outputs, [*input_files(options["model"], tables), *images, *more])
    from fsljax.classify.classifier import Classifier

    given = {name: value for name, value in options.items() if value and name != "labels"}
    fitted = Classifier.fit({label: found.names for label, found in by_class.items()}, **given, skip_unreadable=True)
    say(outputs[0].path, _summary(fitted))
    return fitted


def _check_outputs(outputs: list[_Output], inputs: list[str | Path]) -> None:
    for path, signature in outputs:
        check_output(path, inputs, signature=signature)
        if is_image_name(path.name) or is_image_name(path.resolve().name):
            raise InputError(
                f"{path} is the name of an image, which the output would overwrite or pass for: name another"
            )


def _summary(fitted: Classifier) -> str:
    counts = f"{len(fitted.classes)} classes, {len(fitted.labels):,} labelled images."
    if quality := fitted.held_out_quality():
        return f"{counts} Leave-one-out accuracy {quality[0]:.1%}, calibration error {quality[1]:.3f}."
    return f"{counts} With one image a class, accuracy cannot be estimated nor probabilities calibrated on them."


def _report_unreadable(problems: Mapping[str, str]) -> int:
    for path, problem in problems.items():
        print(f"fsljax: skipped {path}: {problem}", file=sys.stderr)
    return int(bool(problems))
