"""Learning curves, attention on shots, Grad-CAM, contact sheets and confusion matrices."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from fsljax.data.benchmarks import name_of
from fsljax.data.store import Split

Examples = Mapping[str, np.ndarray]

_RIGHT, _WRONG = "#2a6fb0", "#e08a00"
PNG_SIGNATURE = b"Software\0fsljax"
_MOST_CONFUSED = 40
_LINE_STYLES = ("-", "--", ":")


def _png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100, bbox_inches="tight", metadata={"Software": "fsljax"})
    return content.getvalue()


def _image_grid(rows: int, columns: int, height: float = 1.25) -> tuple[Figure, Any]:
    figure = Figure((1.1 * columns, height * rows))
    grid = figure.subplots(rows, columns, squeeze=False, subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
    figure.subplots_adjust(0, 0, 1, 1, 0.06, height - 1)
    return figure, grid


def _label_row(axes: Axes, text: str) -> None:
    axes.set_ylabel(text, rotation=0, ha="right", va="center", fontsize=9, parse_math=False)


def learning_curves(stages_by_run: Mapping[str, Mapping[str, Any]]) -> bytes:
    """Training loss and validation accuracy by epoch: a column for each stage, a line for each run."""
    stages = [name for name in ("pretrain", "head", "joint") if any(name in run for run in stages_by_run.values())]
    figure = Figure((4.2 * len(stages), 5))
    grid, handles = figure.subplots(2, len(stages), squeeze=False, sharex="col"), {}
    for column, stage in enumerate(stages):
        for index, (label, run) in enumerate(stages_by_run.items()):
            for axes, metric in zip(grid[:, column], ("loss", "val_accuracy"), strict=True):
                values = run[stage]["history"][metric] if stage in run else []
                style = {"color": f"C{index}", "ls": _LINE_STYLES[index // 10 % 3], "marker": "." * (len(values) < 30)}
                (handles[label],) = axes.plot(range(1, len(values) + 1), values, linewidth=1, **style)
        grid[0, column].set_title(stage)
        grid[1, column].set_xlabel("epoch")
        grid[1, column].xaxis.get_major_locator().set_params(integer=True)
    grid[0, 0].set_ylabel("training loss")
    grid[1, 0].set_ylabel("validation accuracy (%)")
    legend = figure.legend(handles.values(), handles, loc="center left", bbox_to_anchor=(0.92, 0.5), frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return _png(figure)


def support_attention(examples: Examples) -> bytes:
    """Each class's support images with their attention. A dashed frame marks a wrong label."""
    images = examples["support_images"][:5, :10]
    attention, wrong = (examples[key][examples["shown"]] for key in ("attention", "wrong"))
    figure, grid = _image_grid(*images.shape[:2])
    for place, axes in np.ndenumerate(grid):
        axes.imshow(images[place])
        axes.set_title(f"{attention[place]:.2f}", fontsize=9, pad=3)
        if wrong[place]:
            axes.add_patch(
                Rectangle(
                    (0, 0), 1, 1, transform=axes.transAxes, fill=False, color=_WRONG, ls="--", lw=3, clip_on=False
                )
            )
    for axes, name in zip(grid[:, 0], examples["support_names"], strict=False):
        _label_row(axes, name)
    return _png(figure)


def attention_histogram(examples: Examples) -> bytes:
    attention, wrong = examples["attention"], examples["wrong"]
    figure = Figure((4.8, 3.2))
    axes, bins = figure.subplots(), np.linspace(0, attention.max(), 30).tolist()
    for values, name, colour in ((attention[~wrong], "right", _RIGHT), (attention[wrong], "wrong", _WRONG)):
        if len(values):
            label = f"{name} label (mean {values.mean():.3f})"
            axes.hist(
                values, bins, weights=np.full(len(values), 100 / len(values)), color=colour, alpha=0.6, label=label
            )
    axes.set(xlabel=f"attention, over {len(attention)} episodes", ylabel="share of images (%)")
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1))
    return _png(figure)


def grad_cam(examples_by_run: Mapping[str, Examples]) -> bytes:
    """The same queries under each run's heat map."""
    first = next(iter(examples_by_run.values()))
    images = first["query_images"][:8]
    figure, grid = _image_grid(1 + len(examples_by_run), len(images), height=1.1)
    for (row, column), axes in np.ndenumerate(grid):
        drawn = axes.imshow(images[column])
        if row:
            heat = list(examples_by_run.values())[row - 1]["heat"][column]
            axes.imshow(heat, cmap="inferno", vmin=0, alpha=0.6, interpolation="bilinear", extent=drawn.get_extent())
    for axes, label in zip(grid[:, 0], ["query", *examples_by_run], strict=True):
        _label_row(axes, label)
    return _png(figure)


def contact_sheet(splits: Sequence[Split], classes: int = 4, images: int = 8) -> bytes:
    """The first images of a few classes of each split, as the model will see them."""
    shown = [(split, label) for split in splits for label in range(min(classes, len(split.classes)))]
    figure, grid = _image_grid(len(shown), images, height=1.1)
    for row, (split, label) in zip(grid, shown, strict=True):
        _label_row(row[0], f"{split.name}: {name_of(split.classes[label]).split(',')[0]}")
        for axes, index in zip(row, np.flatnonzero(split.labels == label), strict=False):
            axes.imshow(split.pixels[index])
    return _png(figure)


def confusion_and_calibration(
    names: Sequence[str], counts: np.ndarray, confidences: np.ndarray, right: np.ndarray
) -> bytes:
    """A confusion matrix of up to 40 classes, those with the most errors, beside a reliability diagram."""
    errors = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()
    shown = np.sort(np.argsort(-errors, kind="stable")[:_MOST_CONFUSED])
    shown = shown[(counts.sum(0) + counts.sum(1))[shown] > 0]
    side = 2.5 + 0.25 * len(shown)
    figure = Figure((side + 4.5, side), layout="constrained")
    matrix, reliability = figure.subplots(1, 2, width_ratios=(side, 3.5))
    shares = (counts / counts.sum(1, keepdims=True).clip(1))[np.ix_(shown, shown)]
    matrix.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(shares):
        colour = "white" if shares[row, column] > 0.6 else "black"
        matrix.text(column, row, counts[shown[row], shown[column]], ha="center", va="center", fontsize=7, color=colour)
    labels = [names[at][:30] for at in shown]
    matrix.set_xticks(range(len(shown)), labels, rotation=90, fontsize=8, parse_math=False)
    matrix.set_yticks(range(len(shown)), labels, fontsize=8, parse_math=False)
    some = f"The {len(shown)} classes with the most errors" if len(names) > _MOST_CONFUSED else ""
    matrix.set(xlabel="answer", ylabel="label", title=some)

    bins = np.minimum((confidences * 10).astype(int), 9)
    points = [(confidences[bins == at].mean(), right[bins == at].mean(), (bins == at).mean()) for at in np.unique(bins)]
    reliability.plot((0, 1), (0, 1), color="grey", linewidth=1)
    for confidence, accuracy, share in points:
        reliability.scatter(confidence, accuracy, 10 + 400 * share, color=_RIGHT, clip_on=False)
    reliability.set(xlabel="probability given (area: images)", ylabel="share right", xlim=(0, 1), ylim=(0, 1), aspect=1)
    return _png(figure)
