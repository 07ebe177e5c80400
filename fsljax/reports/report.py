"""One page for a folder of tables, or for a single run."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fsljax.base.errors import InputError
from fsljax.base.files import local_path, read_record
from fsljax.base.outputs import check_output, has_signature, write_output
from fsljax.base.workdirs import TABLE_SUFFIX
from fsljax.config.catalog import method_name
from fsljax.config.migrations import chosen_in, protocol_of
from fsljax.formats.arrays import load_npz
from fsljax.reports import figures
from fsljax.reports.grids import Record, in_each_format, to_grid
from fsljax.reports.other_tests import other_tests
from fsljax.reports.pages import render_page

_STRONGEST_ATTRIBUTES = 5
_TITLE = "fsljax: "


def write_report(folder: str | Path, *, maths: bool = False) -> Path:
    """Writes `report/index.html`, with its tables and figures as files beside it, and returns its path.

    With `maths`, the LaTeX files keep a label's `$...$` as a formula.

    >>> fsljax.write_report("runs/demo").name
    'index.html'
    """
    folder = local_path(folder)
    tables = {
        path.name.removesuffix(TABLE_SUFFIX): read_record(path) for path in sorted(folder.glob(f"*{TABLE_SUFFIX}"))
    }
    if (folder / "results.json").is_file():
        tables["results"] = _run_as_table(folder)
    if not tables:
        raise InputError(f"{folder} holds no finished run or table: name a workdir of `fsljax train` or `reproduce`")
    tables |= {f"{name}-other-tests": more for name in tables if (more := other_tests(_runs_in(tables[name], folder)))}
    files: dict[str, bytes] = {}
    sections = []
    for name, record in tables.items():
        files |= in_each_format(record, name, maths=maths)
        groups, shown = [], []
        for label, column in record["measured"].items():
            runs = {row: folder / cell["runs"][0] for row, cell in column["cells"].items() if "runs" in cell}
            if runs and runs not in shown:  # Validation and test columns share their runs.
                shown.append(runs)
                groups.append({"label": column.get("label", label), **_figures(runs, files, f"{name} {label}")})
        sections.append({"grid": to_grid(record), "groups": groups})
    page = render_page("report.html", title=_TITLE + folder.resolve().name, sections=sections)
    return _write(folder / "report", {"index.html": page, **files})


def _runs_in(record: Record, folder: Path) -> dict[str, Path]:
    """Each cell's first run, once. It goes by its row, and by its column too if the row has several."""
    labels = {
        folder / cell["runs"][0]: (row, column)
        for column, measured in record["measured"].items()
        for row, cell in measured["cells"].items()
        if "runs" in cell
    }
    rows = [row for row, _ in labels.values()]
    return {row if rows.count(row) == 1 else f"{row}, {column}": run for run, (row, column) in labels.items()}


def _write(out: Path, files: Mapping[str, bytes]) -> Path:
    """The page comes first, since it marks the files beside it as an earlier report's."""
    index = out / "index.html"
    is_ours = index.is_file() and has_signature(index, f"<title>{_TITLE}".encode())
    for name in files:
        if (out / name).exists() and not is_ours:
            raise InputError(f"{out / name} is not from an earlier report, and would be overwritten: move it")
        check_output(out / name)
    for name, content in files.items():
        write_output(out / name, content)
    return index


def _run_as_table(folder: Path) -> Record:
    results = read_record(folder / "results.json")
    config, runs = results["config"], {results["config"]["model"]["head"]: "."}
    if "baseline" in results:
        runs = {results["baseline"]["head"]: f"baseline-{results['baseline']['head']}", **runs}
    setup = f"{results['data']['layout']}; {config['model']['backbone']}; {results['device']}"
    measured: Record = {split: {"setup": setup, "cells": {}} for split in ("test", "val") if split in results}
    runs = {method_name(head, config["model"]["attention"]): run for head, run in runs.items()}
    for head, run in runs.items():
        found = read_record(folder / run / "results.json")
        for split, column in measured.items():
            column["cells"][head] = {
                **found[split],
                "chosen": {name: [value] for name, value in chosen_in(found).items()},
                "transductive": found.get("transductive", False),
                "runs": [run],
            }
    rows = [{"label": head, "cited": False, "published": {}} for head in runs]
    title = f"Accuracy (%), {protocol_of(results)}"
    return {"title": title, "note": "", "columns": list(measured), "rows": rows, "measured": measured}


def _figures(runs: Mapping[str, Path], files: dict[str, bytes], prefix: str) -> dict[str, Any]:
    """The figures for the page. Each is added to `files` too."""

    def saved(name: str, png: bytes) -> bytes:
        files[re.sub(r"[^a-z0-9]+", "-", f"{prefix} {name}".lower()) + ".png"] = png
        return png

    results = {label: read_record(run / "results.json") for label, run in runs.items()}
    examples = {label: load_npz(runs[label] / found["test"]["details"]) for label, found in results.items()}
    stages = {
        label: trained
        for label, found in results.items()
        if (trained := {name: stage for name, stage in found["stages"].items() if "history" in stage})
    }
    heated = {label: found for label, found in examples.items() if "heat" in found}
    return {
        "curves": stages and saved("curves", figures.learning_curves(stages)),
        "grad_cam": heated and saved("grad cam", figures.grad_cam(heated)),
        "attention": {
            label: (
                saved(f"{label} support", figures.support_attention(found)),
                saved(f"{label} histogram", figures.attention_histogram(found)),
            )
            for label, found in examples.items()
            if "support_images" in found
        },
        "attributes": {label: _strongest(found) for label, found in examples.items() if "attribute_names" in found},
    }


def _strongest(examples: figures.Examples) -> list[tuple[np.ndarray, str, str]]:
    names = examples["attribute_names"]
    texts = [
        ", ".join(f"{names[index]} {values[index]:.2f}" for index in np.argsort(-values)[:_STRONGEST_ATTRIBUTES])
        for values in examples["predicted_attributes"]
    ]
    return list(zip(examples["query_images"], examples["query_names"], texts, strict=True))
