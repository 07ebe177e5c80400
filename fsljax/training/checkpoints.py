"""Orbax checkpoints of a stage in progress. They hold host arrays, and so open on any devices."""

import re
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fsljax.base import devices
from fsljax.base.errors import InputError
from fsljax.base.files import digest, read_record, write_record
from fsljax.base.progress import log

_KEPT = 2  # The older one stands in if the newer is damaged.


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and short stages never save.

    alone = ocp.options.MultiprocessingOptions(
        primary_host=jax.process_index(),
        active_processes={jax.process_index()},
        barrier_sync_key_prefix=f"host{jax.process_index()}",
    )
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone)


def _by_name(tree: Any) -> dict[str, np.ndarray]:
    leaves = jax.tree_util.tree_leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf) for path, leaf in leaves}


def _complete(folder: Path) -> list[Path]:
    """Oldest first. A checkpoint counts once its record is written, which happens last."""
    return sorted(record.parent for record in folder.glob("*/record.json"))


def save_checkpoint(folder: Path, step: int, tree: Any) -> None:
    arrays, target = _by_name(tree), folder.absolute() / f"{step:09d}"
    if not devices.is_writer() or (target / "record.json").exists():
        return
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    try:
        _checkpointer().save(target / "arrays", arrays)
    except ValueError as error:  # TensorStore's word for a failed write.
        shutil.rmtree(target, ignore_errors=True)
        cause = re.sub(r"\s*\[source locations.*", "", str(error), flags=re.DOTALL)
        raise OSError(f"cannot write the checkpoint {target}: {cause}") from error
    write_record(target / "record.json", {"digest": digest(arrays)})
    for stale in set(folder.absolute().iterdir()) - set(_complete(folder.absolute())[-_KEPT:]):
        (stale / "record.json").unlink(missing_ok=True)
        shutil.rmtree(stale, ignore_errors=True)


def restore_checkpoint(folder: Path, like: Any) -> Any | None:
    """The newest sound checkpoint, in the structure of `like`. None if none was ever completed."""
    saved, expected, damaged = _complete(folder.absolute()), _by_name(like), []
    for target in reversed(saved):
        try:
            arrays = {name: np.asarray(array) for name, array in _checkpointer().restore(target / "arrays").items()}
            if digest(arrays) != read_record(target / "record.json")["digest"]:
                raise ValueError("its content has changed")
        except Exception:  # Orbax and TensorStore raise many kinds.
            log.warning(f"Warning: the checkpoint {target} is damaged.")
            damaged.append(target)
            continue
        if {name: array.shape for name, array in arrays.items()} != {name: a.shape for name, a in expected.items()}:
            raise InputError(f"the checkpoint {target} is of another model: use another workdir")
        for skipped in damaged if devices.is_writer() else ():  # So that these steps can be saved again.
            (skipped / "record.json").unlink()
        return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in expected])
    if saved:
        raise InputError(f"every checkpoint in {folder} is damaged: delete that folder to start the stage again")
    return None
