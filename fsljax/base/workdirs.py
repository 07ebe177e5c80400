"""Telling the folders and files of runs from a user's own. Nothing here imports JAX."""

import os
from pathlib import Path

RUN_FILE = "run.json"
RESULTS_FILE = "results.json"
CLASSES_FILE = "classes.npz"
WEIGHTS_FILE = "weights.safetensors"
STAGE_FILE = "stage.json"
TABLE_SUFFIX = ".table.json"
MARKER_FILE = ".fsljax"  # In a folder that fsljax made, from before its first record.
RUN_CONTENTS = (RESULTS_FILE, CLASSES_FILE, WEIGHTS_FILE, "pretrain", "head", "joint", "evaluations")


def _is_record(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16).startswith(b'{\n "format": ')


def is_run_file(path: Path) -> bool:
    """Whether a run, one of its stages or a table keeps this file, or will."""
    for place in {path.absolute(), Path(os.path.realpath(path))}:
        if place.name.endswith(TABLE_SUFFIX) and _is_record(place):
            return True
        for part in (place, *place.parents):
            if part.name in (RUN_FILE, *RUN_CONTENTS) and _is_record(part.parent / RUN_FILE):
                return True
            if part.name in (STAGE_FILE, WEIGHTS_FILE) and _is_record(part.parent / STAGE_FILE):
                return True
    return False


def holds_only_runs(folder: Path) -> bool:
    """Whether this is a workdir, or a folder of nothing else. Inside a data set it is no class."""
    if (folder / MARKER_FILE).exists():
        return True
    with os.scandir(folder) as entries:
        found = False
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if not (entry.is_dir(follow_symlinks=False) and holds_only_runs(Path(entry.path))):
                return _is_record(folder / RUN_FILE)  # Format 1 had no marker.
            found = True
        return found
