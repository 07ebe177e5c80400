"""The commands for a user's own images. They return 1 if some image was unreadable."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fsljax.base.errors import InputError
from fsljax.base.outputs import check_output, is_stream, say, write_output
from fsljax.classify.inputs import NONE_OF_THESE, gather_images, gather_labelled, input_files
from fsljax.config.files import register_from
from fsljax.data.finding import is_image_name
from fsljax.data.labels import AUDIT_HEADER, JSON_SIGNATURE, PREDICTIONS_HEADER, header_signature, tables_in
from fsljax.formats.delimited import to_csv

if TYPE_CHECKING:
    from fsljax.classify.classifier import Classifier, Prediction

PREDICTIONS, CLASSIFIER, AUDIT = "predictions.csv", "classifier.safetensors", "audit.csv"
CONFUSION, EXPORT = "confusion.png", "model.onnx"
_GALLERY_TITLE = "Label audit"


class _Output(NamedTuple):
    path: Path
    signature: bytes | None  # What an existing file must hold to be replaced, if the user did not name it.


def _output(named: Path | None, default: str | Path, signature: bytes) -> _Output:
    return _Output(named.expanduser(), None) if named else _Output(Path(default), signature)


def predict(
    images: list[str],
    classifier: Path | None,
    out: Path | None,
    format: str | None,
    top: int,
    threshold: float,
    always_answer: bool,
    config: str | None,
    **options: Any,
) -> int:
    """Classify images, given a few labelled ones or the classes' names."""
    register_from(config)
    if bool(options["support"] or options["classes"]) == bool(classifier):
        raise InputError("give either --classifier FILE, or --support DIR, --classes NAMES or both")
    if not 0 <= threshold <= 1:
        raise InputError(f"--threshold {threshold} is not a probability: give a number from 0 to 1")
    if missing := [name for name in images if not Path(name).expanduser().exists()]:
        raise InputError(f"{missing[0]} does not exist: name image files or folders")
    paths = gather_images(images).names
    if not paths:
        raise InputError(f"found no images in {' '.join(images)}")
    as_json = format == "jsonl" or (not format and out is not None and out.suffix.lower() == ".jsonl")
    default = (Path(PREDICTIONS).with_suffix(".jsonl"), JSON_SIGNATURE)
    output = _output(out, *default if as_json else (PREDICTIONS, header_signature(PREDICTIONS_HEADER)))
    if not classifier:
        fitted = _fit([output], options, [*paths, config or ""])
    elif given := [name for name, value in options.items() if value]:
        raise InputError(f"--{given[0]} has no effect on a saved classifier: leave it out, or use --support")
    else:
        _check_outputs([output], [*input_files(None, [classifier, config]), *paths])
        fitted = _load(classifier)

    predictions = fitted.predict(paths, top, reject=not always_answer)
    read = [prediction for prediction in predictions if not prediction.problem]
    content = _as_json_lines(read, threshold) if as_json else _as_table(read, threshold, min(top, len(fitted.classes)))
    write_output(output.path, content)
    if foreign := sum(prediction.is_foreign for prediction in read):
        say(
            output.path, f"{foreign:,} images are unlike all the labelled ones. --always-answer gives them a class too."
        )
    say(output.path, f"Wrote {len(read):,} predictions to {output.path}")
    return _report_unreadable(fitted.unreadable | {each.path: each.problem for each in predictions if each.problem})


def _answer(prediction: Prediction, threshold: float) -> tuple[str, float]:
    if prediction.is_foreign:
        return NONE_OF_THESE, 0.0
    best = prediction.probabilities[0]
    return NONE_OF_THESE if best < threshold else prediction.labels[0], round(best, 4)


def _as_table(predictions: Iterable[Prediction], threshold: float, top: int) -> bytes:
    def rows() -> Iterator[list[Any]]:
        for each in predictions:
            others = zip(each.labels[1:], each.probabilities[1:], strict=True)
            cells = [cell for label, chance in others for cell in (label, round(chance * (not each.is_foreign), 4))]
            yield [each.path, *_answer(each, threshold), *cells]

    more = [f"{column}_{rank}" for rank in range(2, top + 1) for column in ("label", "probability")]
    return to_csv([*PREDICTIONS_HEADER, *more], rows())


def _as_json_lines(predictions: Iterable[Prediction], threshold: float) -> bytes:
    lines = []
    for each in predictions:
        record = dict(zip(PREDICTIONS_HEADER, (each.path, *_answer(each, threshold)), strict=True))
        chances = [round(chance, 4) for chance in each.probabilities]
        record |= {"is_foreign": each.is_foreign, "labels": each.labels, "probabilities": chances}
        lines.append(json.dumps(record) + "\n")
    return "".join(lines).encode()


def fit(classifier: Path | None, out: Path | None, config: str | None, **options: Any) -> int:
    """Save a classifier for later, as one self-contained file, or add to a saved one."""
    register_from(config)
    if not (options["support"] or options["classes"]):
        raise InputError("give --support DIR, --classes NAMES or both")
    from fsljax.classify.storage import SIGNATURE

    output = _output(out, CLASSIFIER, SIGNATURE)
    fitted = _fit([output], options, [config or ""], classifier)
    fitted.save(output.path)
    say(output.path, f"Wrote {output.path}. Use it with: fsljax predict --classifier {output.path} IMAGES")
    return _report_unreadable(fitted.unreadable)


def audit(out: Path | None, gallery: Path | None, config: str | None, **options: Any) -> int:
    """Find doubtful labels, outliers and copies among labelled images."""
    register_from(config)
    outputs = [table := _output(out, AUDIT, header_signature(AUDIT_HEADER))]
    if gallery or not is_stream(table.path):  # A stream has nothing beside it.
        outputs.append(_output(gallery, table.path.with_suffix(".html"), f"<title>{_GALLERY_TITLE}<".encode()))
    if len({output.path.resolve() for output in outputs}) < len(outputs):
        raise InputError(f"the table and the gallery would both be {table.path}: give --out a name such as audit.csv")
    fitted = _fit(outputs, options, [config or ""])
    from fsljax.classify.audit import audit_labels
    from fsljax.classify.review import review_page
    from fsljax.classify.wording import describe_audit, describe_classifier

    result = audit_labels(fitted)
    notes, outliers = describe_audit(result), set(result.outliers)
    rows = (
        [path, label, suggested, float(f"{doubt:.6g}"), int(path in outliers), result.copies.get(path, "")]
        for path, label, suggested, doubt in result.images
    )
    write_output(table.path, to_csv([*AUDIT_HEADER, "outlier", "copy_of"], rows))
    for page in outputs[1:]:
        summary = [" ".join(describe_classifier(fitted)), *notes]
        write_output(page.path, review_page(result, options["support"].expanduser(), _GALLERY_TITLE, summary))
    notes += [f"Confused: {count} labelled '{one}' look like '{other}'" for one, other, count in result.confusions[:5]]
    say(table.path, *notes, f"Wrote {' and '.join(str(output.path) for output in outputs)}")
    return _report_unreadable(fitted.unreadable)


def score(
    folder: Path, classifier: Path, labels: str | None, out: Path | None, always_answer: bool, config: str | None
) -> int:
    """Measure a saved classifier on labelled images that it has not seen."""
    register_from(config)
    by_class, files = _gather(folder, labels)
    from fsljax.classify.scoring import score_classifier
    from fsljax.classify.wording import describe_score
    from fsljax.reports.figures import PNG_SIGNATURE, confusion_and_calibration

    path, signature = _output(out, CONFUSION, PNG_SIGNATURE)
    check_output(path, input_files(None, [classifier, config, *files]), signature=signature)
    result = score_classifier(_load(classifier), by_class, reject=not always_answer, skip_unreadable=True)
    write_output(path, confusion_and_calibration([*result.classes, NONE_OF_THESE], result.confusion, *result.answered))
    say(path, *describe_score(result), f"Wrote {path}")
    return _report_unreadable(result.unreadable)


def export(classifier: Path, out: Path | None, config: str | None) -> None:
    """Write a saved classifier as an ONNX model: pixels in, probabilities out."""
    register_from(config)
    from fsljax.classify.exporting import SIGNATURE, to_onnx

    output = _output(out, EXPORT, SIGNATURE)
    _check_outputs([output], input_files(None, [classifier, config]))
    write_output(output.path, to_onnx(_load(classifier)))
    say(output.path, f"Wrote {output.path}. Its metadata has the classes, and says how to prepare an image.")


def _load(path: Path) -> Classifier:
    from fsljax.classify.classifier import Classifier

    return Classifier.load(path)


def _gather(folder: Path | None, labels: str | None) -> tuple[dict[str, list[str]], list[Any]]:
    """The images by class, and every file that they or their labels are in."""
    if folder is None:
        if labels:
            raise InputError("--labels needs --support, the folder that its file names start from")
        return {}, []
    found, table = gather_labelled(folder, labels)
    by_class = {label: named.names for label, named in found.items()}
    return by_class, [table, *tables_in(folder.expanduser()), *(name for names in by_class.values() for name in names)]


def _fit(
    outputs: list[_Output], options: Mapping[str, Any], more: Sequence[str], old: Path | None = None
) -> Classifier:
    by_class, files = _gather(options["support"], options["labels"])
    files += [old, options["names"], options["semantics"], options["attributes"], *more]
    _check_outputs(outputs, input_files(options["model"], files))
    from fsljax.classify.classifier import Classifier
    from fsljax.classify.wording import describe_classifier

    given = {name: value for name, value in options.items() if value and name not in ("support", "labels")}
    fitted = Classifier.fit(by_class, **given, skip_unreadable=True, extending=_load(old) if old else None)
    say(outputs[0].path, *describe_classifier(fitted))
    return fitted


def _check_outputs(outputs: list[_Output], inputs: list[str | Path]) -> None:
    for path, signature in outputs:
        check_output(path, inputs, signature=signature)
        if is_image_name(path.name) or is_image_name(path.resolve().name):
            raise InputError(
                f"{path} is the name of an image, which the output would overwrite or pass for: name another"
            )


def _report_unreadable(problems: Mapping[str, str]) -> int:
    for path, problem in problems.items():
        print(f"fsljax: skipped {path}: {problem}", file=sys.stderr)
    return int(bool(problems))
