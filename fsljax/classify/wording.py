"""What the commands say about a classifier, an audit and a score."""

from fsljax.base.errors import listed
from fsljax.classify.audit import Audit
from fsljax.classify.classifier import Classifier
from fsljax.classify.scoring import Score


def _count(number: int, one: str, several: str = "") -> str:
    return f"{number:,} {one if number == 1 else several or one + 's'}"


def describe_classifier(classifier: Classifier) -> list[str]:
    counts, decisions = classifier.rule.support.counts, classifier.rule.decisions
    lines = [f"{len(counts):,} classes, {_count(len(classifier.labels), 'labelled image')}."]
    if by_name := [name for name, count in zip(classifier.classes, counts, strict=True) if not count]:
        lines.append(f"Known by name alone: {listed(by_name)}.")
    if decisions.prior_helps is not None and classifier.rule.process:
        verdict = (
            "help" if decisions.prior_helps > 0.9 else "may help" if decisions.prior_helps > 0.4 else "do not help"
        )
        weight = classifier.rule.process.trust[counts > 0][0]
        lines.append(f"The class names {verdict}: they get weight {weight:.2f} (0 ignores them, and 1 is full trust).")
    if quality := classifier.quality():
        copies, alone = len(classifier.labels) - int(counts.sum()), int((counts == 1).sum())
        left_out = [_count(copies, "copy", "copies")] * (copies > 0)
        left_out += [f"{_count(alone, 'class', 'classes')} with one image"] * (alone > 0)
        lines += [
            f"Leave-one-out accuracy {quality.accuracy:.1%} on {quality.images:,} images, "
            f"calibration error {quality.calibration_error:.3f}.",
            f"That leaves out {', '.join([*left_out, 'rejections'])} and photos taken in other ways: "
            "`fsljax score` tests on new ones.",
        ]
    elif counts.any():
        lines.append("With one image a class, copies aside, accuracy cannot be estimated.")
    return lines


def describe_audit(audit: Audit) -> list[str]:
    doubted = sum(count for *_, count in audit.confusions)
    lines = [
        f"Found {_count(doubted, 'doubtful label')}, {_count(len(audit.outliers), 'outlier')} and "
        f"{_count(len(audit.copies), 'copy', 'copies')}."
    ]
    if audit.unchecked:
        lines.append(f"A class's only image cannot be checked, and gets doubt 0: {listed(audit.unchecked)}.")
    return lines


def describe_score(score: Score) -> list[str]:
    (low, high), rejected = score.interval, int(score.confusion[:-1, -1].sum())
    lines = [
        f"Accuracy {score.accuracy:.1%} (95% interval {low:.1%} to {high:.1%}) on {_count(score.images, 'image')}. "
        f"Of these, {rejected:,} got 'none of these', which counts as wrong.",
        f"Calibration error {score.calibration_error:.3f}.",
    ]
    if score.seen:
        lines.append(f"Left out {_count(len(score.seen), 'image')} that it was fitted on, or near copies of those.")
    if score.foreign_rejected is not None:
        lines.append(f"It lacks {listed(score.unknown)}: {score.foreign_rejected:.1%} of those images were rejected.")
    lines.append("Recall by class, the lowest first:")
    for name, (found, count) in sorted(score.recalls.items(), key=lambda item: item[1][0] / item[1][1]):
        lines.append(f"  {found / count:>6.1%}  {name} ({found} of {count})")
    return lines
