"""The devices as one mesh. Results do not depend on how many there are."""

import functools
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from fsljax.base.batching import results_in_order, thread_pool
from fsljax.base.files import cache_folder


@functools.cache
def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), ("batch",)), PartitionSpec(*axes))


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def has_bfloat16() -> bool:
    """Whether it pays. NVIDIA's GPUs have it from compute capability 8, which a T4 and a V100 lack."""
    capability = str(getattr(jax.local_devices()[0], "compute_capability", ""))
    return not on_cpu() and capability.partition(".")[0] not in ("5", "6", "7")


def cpu_has_bfloat16() -> bool:
    """Whether it multiplies matrices twice as fast in it, as AMD's Zen 5 does. Only Linux is asked."""
    described = Path("/proc/cpuinfo")
    return on_cpu() and described.is_file() and "avx512_bf16" in described.read_text()


def describe() -> str:
    return f"{jax.device_count()} × {jax.devices()[0].device_kind}"


def memory_bytes() -> int:
    """The memory of one device."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    return psutil.virtual_memory().total // jax.local_device_count()


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent compilation cache, unless the user has placed one.

    Several hosts use it only in a bucket, which all of them are sure to see.
    """
    placed = jax.config.values["jax_compilation_cache_dir"]
    if jax.process_count() > 1:
        # Only the first host writes it, and hosts that compile wait for ever for one that has found its program.
        jax.config.update("jax_enable_compilation_cache", "://" in (placed or ""))
    elif not placed:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def replicate(tree: Any) -> Any:
    """Puts the same values on every device. Every host passes all of them."""

    def place(leaf: Any) -> Array:
        if isinstance(leaf, jax.Array) and leaf.sharding == _sharding():
            return leaf
        whole = np.asarray(leaf)
        return jax.make_array_from_callback(whole.shape, _sharding(), lambda _: whole)

    return jax.tree.map(place, tree)


def scatter(share: np.ndarray) -> Array:
    """Joins the hosts' shares along the first axis, spread over the devices."""
    return jax.make_array_from_process_local_data(_sharding("batch"), share)


def spread(tree: Any) -> Any:
    """Inside `jit`: divides the first axis over the devices, evenly or not."""
    return jax.lax.with_sharding_constraint(tree, _sharding("batch")) if jax.device_count() > 1 else tree


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` whose results every host can read whole."""

    @functools.wraps(function)
    def gathered(*arguments: Any, **named: Any) -> Any:
        return jax.lax.with_sharding_constraint(function(*arguments, **named), _sharding())

    return jax.jit(gathered, **options)


def ahead(dispatches: Iterable[Callable[[], Any]], at_once: int) -> Generator[Any, None, None]:
    """Yields each dispatch's finished result in order, while the next `at_once` are under way.

    A CPU overlaps only what different threads send, and small programs leave its cores idle.
    Several devices get everything from this thread, since their collectives must keep one order.
    """
    with thread_pool(at_once) as pool:
        if jax.device_count() == 1:
            futures = (pool.submit(lambda call: jax.block_until_ready(call()), dispatch) for dispatch in dispatches)
        else:
            futures = (pool.submit(jax.block_until_ready, dispatch()) for dispatch in dispatches)
        yield from results_in_order(futures, at_once)


def is_writer() -> bool:
    """One host writes a run's files."""
    return jax.process_index() == 0


def on_any_host(flag: bool) -> bool:
    """Whether the flag is set on some host. All hosts wait for one another here."""
    return flag if jax.process_count() == 1 else bool(multihost_utils.process_allgather(np.array(flag)).any())


def wait_for_hosts() -> None:
    on_any_host(False)
