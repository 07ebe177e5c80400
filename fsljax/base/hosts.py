"""Joining the other hosts of a job, and checking that all of them see the same files."""

import os
import secrets
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils

from fsljax.base import devices
from fsljax.base.errors import InputError
from fsljax.base.files import write_atomically


def join_hosts() -> None:
    """TPU pods and Slurm describe the hosts themselves. Elsewhere three variables must."""
    count, index = (os.environ.get(name) for name in ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID"))
    try:
        jax.distributed.initialize(
            num_processes=int(count) if count else None,
            process_id=int(index) if index else None,
            local_device_ids=gpus_of_slurm_task(),
        )
    except ValueError as error:
        raise InputError(
            f"cannot join the other hosts ({error}): set JAX_COORDINATOR_ADDRESS, JAX_NUM_PROCESSES and JAX_PROCESS_ID"
        ) from error


def gpus_of_slurm_task() -> list[int] | None:
    """This task's share of the GPUs that it sees. Left alone, JAX takes the one at the task's rank on its node."""
    environment = os.environ
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    if not (visible and "SLURM_LOCALID" in environment) or "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    gpus = len(visible.split(","))
    tasks = -(-int(environment["SLURM_NTASKS"]) // int(environment.get("SLURM_STEP_NUM_NODES", 1)))
    if gpus < tasks or gpus < int(environment.get("SLURM_GPUS_ON_NODE", gpus)):  # Slurm has shared them out already.
        return list(range(gpus))
    first = int(environment["SLURM_LOCALID"]) * (gpus // tasks)
    return list(range(first, first + gpus // tasks))


def from_each_host(number: int) -> list[int]:
    """All hosts wait for one another here."""
    return [number] if jax.process_count() == 1 else multihost_utils.process_allgather(np.int32(number)).tolist()


def check_shared(folder: Path) -> None:
    """The first host leaves a file in the folder, and every other must find it."""
    if jax.process_count() == 1:
        return
    probe = folder / f".probe-{from_each_host(secrets.randbits(31))[0]}"
    if devices.is_writer():
        write_atomically(probe, "")
    devices.wait_for_hosts()
    found = from_each_host(probe.exists())
    if devices.is_writer():
        probe.unlink()
    if not all(found):
        raise InputError(
            f"host {found.index(0)} does not see the first host's {folder}: give a --workdir that all share"
        )
