"""Gathers the results of every run below a folder into one file to publish, without this computer's paths.

python -m tools.gather_results WORKDIR experiments/results/NAME/results.json
"""

import argparse
import json
from pathlib import Path

from fsljax.base.files import write_atomically
from fsljax.config.loading import flatten
from fsljax.defaults import path_keys


def gather_results(workdir: Path, out: Path) -> None:
    found = {}
    for path in sorted(workdir.glob("*/**/results.json")):
        results = json.loads(path.read_bytes())
        config = {key: value for key, value in flatten(results["config"]).items() if key not in path_keys()}
        found[path.parent.relative_to(workdir).as_posix()] = {**results, "config": config}
    write_atomically(out, json.dumps(found, indent=1) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("out", type=Path)
    gather_results(**vars(parser.parse_args()))
