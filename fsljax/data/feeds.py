"""Two ways to bring the rows that a step asks for to the devices. Both give the same rows."""

import math
from collections.abc import Iterator
from typing import Protocol

import flax.struct
import jax
import numpy as np
from jaxtyping import Array, Int, Shaped

from fsljax.base import devices
from fsljax.data.tensorflow import import_tensorflow, require_tensorflow

_SHARE_OF_MEMORY = 0.35  # The rest is for the other split, the model and its activations.


class Chunk(flax.struct.PyTreeNode):
    """What one dispatch needs: a table on the devices, and each step's positions in it."""

    table: Shaped[Array, "rows values"]  # Flat, because a TPU pads a last axis of three channels.
    positions: Int[Array, "steps *items"]
    item_shape: tuple[int, ...] = flax.struct.field(pytree_node=False)

    def take(self, positions: Int[Array, "*items"]) -> Array:
        return self.table.at[positions].get(mode="promise_in_bounds").reshape(*positions.shape, *self.item_shape)


class Feed(Protocol):
    item_bytes: int

    def chunks(self, rows: Int[np.ndarray, "chunks steps *items"]) -> Iterator[Chunk]: ...


class DeviceFeed:
    """The whole table stays on every device."""

    def __init__(self, table: np.ndarray) -> None:
        self.item_bytes, self._item_shape = table[0].nbytes, table.shape[1:]
        self._table = devices.replicate(table.reshape(len(table), -1))

    def chunks(self, rows: Int[np.ndarray, "chunks steps *items"]) -> Iterator[Chunk]:
        return (Chunk(self._table, positions, self._item_shape) for positions in rows)


class TfDataFeed:
    """tf.data gathers each chunk's rows ahead of the step. Each host reads only its share."""

    def __init__(self, table: np.ndarray) -> None:
        self._tf = import_tensorflow("the tf.data feed")
        self.item_bytes, self._item_shape = table[0].nbytes, table.shape[1:]
        self._table = np.asarray(table).reshape(len(table), -1)

    def chunks(self, rows: Int[np.ndarray, "chunks steps *items"]) -> Iterator[Chunk]:
        tf, count = self._tf, math.prod(rows.shape[1:])
        positions = np.arange(count, dtype=np.int32).reshape(rows.shape[1:])
        padded = np.pad(rows.reshape(len(rows), count), ((0, 0), (0, -count % jax.device_count())))
        share = np.split(padded, jax.process_count(), axis=1)[jax.process_index()]
        dataset = tf.data.Dataset.from_tensor_slices(share).map(
            lambda wanted: tf.numpy_function(self._table.__getitem__, [wanted], tf.as_dtype(self._table.dtype)),
            num_parallel_calls=2,
        )
        for table in dataset.prefetch(2).as_numpy_iterator():
            yield Chunk(devices.scatter(table), positions, self._item_shape)  # type: ignore[arg-type]


def streams(kind: str, table_bytes: int) -> bool:
    """Whether `data.feed` means tf.data for a table of this size. If so, TensorFlow must be there."""
    if kind == "auto" and table_bytes > _SHARE_OF_MEMORY * devices.memory_bytes():
        require_tensorflow(f"a split of {table_bytes / 2**30:.1f} GiB does not fit on the device, and streaming it")
        return True
    if kind == "tfdata":
        require_tensorflow("data.feed=tfdata")
    return kind == "tfdata"


def make_feed(table: np.ndarray, kind: str = "auto") -> Feed:
    return TfDataFeed(table) if streams(kind, table.nbytes) else DeviceFeed(table)
