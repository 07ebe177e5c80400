"""The commands for experiments. Each imports what it needs, so that mistakes are reported without delay."""

import hashlib
from pathlib import Path
from typing import Any

from fsljax.base.errors import InputError, listed
from fsljax.base.files import local_path
from fsljax.base.outputs import check_output, say, write_output
from fsljax.base.workdirs import TABLE_SUFFIX
from fsljax.config.catalog import method_name
from fsljax.config.files import call_in_file, register_from
from fsljax.config.loading import load_config, resolve, with_overrides
from fsljax.config.setting import Bears
from fsljax.defaults import declared, default_config, keys_bearing_on

Overrides = dict[str, str]

CONTACT_SHEET = "contact_sheet.png"


def train(config: str, workdir: Path | None, overrides: Overrides) -> None:
    """Train and test an experiment, or resume it."""
    loaded = load_config(config, overrides)
    resolve(loaded)
    from fsljax.runs.experiment import run_experiment

    workdir = workdir or _default_workdir(config, overrides)
    _print_results(run_experiment(loaded, workdir, overrides), workdir / "results.json")


def evaluate(workdir: Path, config: str | None, overrides: Overrides) -> None:
    """Test a finished run at another way or shot, or on other data."""
    register_from(config)
    from fsljax.runs.testing import evaluate_run

    results = evaluate_run(workdir, overrides)
    _print_results(results, (workdir / results["test"]["details"]).with_suffix(".json"))


def reproduce(table: str, config: str | None, workdir: Path, seeds: int, columns: str, overrides: Overrides) -> None:
    """Run a table of one of the papers, and print it beside the published figures."""
    described = call_in_file(table, "get_table", "a single experiment runs with `fsljax train`")
    recipe = load_config(config) if config else None
    resolve(with_overrides(recipe or described.columns[0].recipe, overrides))
    from fsljax.papers.reproduce import reproduce_table
    from fsljax.reports.grids import to_grid

    path = local_path(workdir) / (Path(table).stem + TABLE_SUFFIX)
    _print_table(to_grid(reproduce_table(described, path, overrides, recipe, seeds, columns)), workdir)


def sweep(config: str, over: list[tuple[str, list[str]]], workdir: Path, seeds: int, overrides: Overrides) -> None:
    """Run every combination of some settings, and print a table."""
    if len(dict(over)) < len(over):
        raise InputError("--over names a setting twice: give its values once, with commas between them")
    loaded = load_config(config)
    for key, values in over:
        for value in values:
            with_overrides(loaded, {**overrides, key: value})
    from fsljax.papers.sweep import run_sweep

    _print_table(run_sweep(loaded, dict(over), workdir, seeds, overrides), workdir)


def episodes(workdir: Path, config: str | None, out: Path, overrides: Overrides) -> None:
    """Write a finished run's test episodes as file names."""
    register_from(config)
    from fsljax.runs.testing import write_episodes

    say(out, f"Wrote {write_episodes(workdir, out, overrides):,} episodes to {out}")


def report(folder: Path, maths: bool) -> None:
    """Write one HTML page with the tables and figures, and the tables as Markdown, CSV and LaTeX."""
    from fsljax.reports.report import write_report

    print(write_report(folder, maths=maths))


def inspect(root: str, out: Path | None, overrides: Overrides) -> None:
    """Print what a data set holds, and write a contact sheet."""
    config = resolve(with_overrides(default_config(), {**overrides, "data.root": root}))
    read = keys_bearing_on(Bears.IMAGES)
    if unread := [key for key in overrides if key not in read]:
        raise InputError(f"{listed(unread)} has no effect on inspect, which reads only {listed(read)}")
    from fsljax.data.finding import files_at_risk
    from fsljax.data.store import open_dataset
    from fsljax.reports.figures import PNG_SIGNATURE, contact_sheet
    from fsljax.reports.summary import describe_dataset

    sheet = local_path(out or CONTACT_SHEET)
    inputs = files_at_risk(sheet, PNG_SIGNATURE, [root, config.data.split])
    check_output(sheet, inputs, signature=None if out else PNG_SIGNATURE)
    dataset = open_dataset(config.data)
    say(sheet, *describe_dataset(dataset))
    if dataset.source.holds_features:
        return dataset.check_disjoint()
    write_output(sheet, contact_sheet(dataset.splits))
    say(sheet, f"Contact sheet: {sheet}")
    return dataset.check_disjoint()


def _default_workdir(config: str, overrides: Overrides) -> Path:
    training = keys_bearing_on(Bears.TRAINING | Bears.INPUTS)
    changes = sorted((key, value) for key, value in overrides.items() if key in training or key not in declared())
    suffix = "-" + hashlib.sha256(repr(changes).encode()).hexdigest()[:6] if changes else ""
    return Path("runs") / (Path(config).stem + suffix)


def _print_table(table: object, workdir: Path) -> None:
    print(table)
    print(f"For the page with figures, run: fsljax report {workdir}")


def _print_results(results: dict[str, Any], path: Path) -> None:
    tested = results["test"]
    synthetic = ", on synthetic data" if results["data"]["synthetic"] else ""
    print(f"{results['protocol']}, {tested['episodes']:,} test episodes{synthetic}:")
    own = {"head": results["config"]["model"]["head"], "transductive": results["transductive"], **tested}
    for row in filter(None, [results.get("baseline"), own]):
        name = method_name(row["head"], results["config"]["model"]["attention"])
        print(f"  {name:<12} {row['accuracy']:.2f} ± {row['ci95']:.2f} %" + " (transductive)" * row["transductive"])
    print(f"Details: {path}")
