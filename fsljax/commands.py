"""One function for each command. Each imports what it needs, so that mistakes are reported without delay."""

import hashlib
from pathlib import Path
from typing import Any

from fsljax.config import call_in_file, load_config, resolve

Overrides = dict[str, str]


def train(config: str, workdir: Path | None, distributed: bool, overrides: Overrides) -> None:
    """Train and test an experiment, or resume it."""
    loaded = load_config(config, overrides)
    resolve(loaded)
    _join_hosts(distributed)
    from fsljax.experiment import run_experiment

    workdir = workdir or _default_workdir(config, overrides)
    _print_results(run_experiment(loaded, workdir, overrides), workdir / "results.json")


def evaluate(workdir: Path, config: str | None, distributed: bool, overrides: Overrides) -> None:
    """Test a finished run at another way or shot, or on other data."""
    if config:
        call_in_file(config, "get_config", "name the file that the run was trained with")
    _join_hosts(distributed)
    from fsljax.experiment import evaluate_run

    results = evaluate_run(workdir, overrides)
    _print_results(results, (workdir / results["test"]["details"]).with_suffix(".json"))


def _join_hosts(distributed: bool) -> None:
    if distributed:
        from fsljax.devices import join_hosts

        join_hosts()


def _default_workdir(config: str, overrides: Overrides) -> Path:
    changes = sorted(
        item for item in overrides.items() if not item[0].startswith(("eval.", "data.feed", "checkpoint_"))
    )
    suffix = "-" + hashlib.sha256(repr(changes).encode()).hexdigest()[:6] if changes else ""
    return Path("runs") / (Path(config).stem + suffix)


def _print_results(results: dict[str, Any], path: Path) -> None:
    episode, tested = results["config"]["episode"], results["test"]
    synthetic = ", on synthetic data" if results["data"]["synthetic"] else ""
    print(f"{episode['way']}-way {episode['shot']}-shot, {tested['episodes']:,} test episodes{synthetic}:")
    for row in filter(None, [results.get("baseline"), {"head": results["config"]["model"]["head"], **tested}]):
        name = {"proto": "PN (proto)", "combined": "Combined"}.get(row["head"], row["head"])
        print(f"  {name:<12} {row['accuracy']:.2f} ± {row['ci95']:.2f} %")
    print(f"Details: {path}")
