"""How a run reads its files of vectors. It keeps these conventions, and reads later files by the same."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fsljax.base.errors import InputError
from fsljax.data.source import Keyed, loosely
from fsljax.semantics.keyed import read_keyed, rows_for

_USUAL_SIZES = (0.01, 2.0)  # The root mean square of word and sentence vectors, on which the recipes were chosen.
_LIMITS = (-1, 2)  # Of scaled values. A column that hardly varies among the training classes must not swamp the rest.


class Scale(NamedTuple):
    """Brings each column's training values to 0 to 1, so that its unit does not matter."""

    columns: Sequence[str]
    least: Sequence[float]
    factor: Sequence[float]


@dataclasses.dataclass
class Conventions:
    """
    Attributes:
        literal: use every column and value as given.
        columns: the order of the columns of each table that was read.
        largest: the largest magnitude among the vectors that were read as they are.
        training: the classes and the images whose rows set a new file's scale. None once the run is trained.
    """

    literal: bool = False
    columns: list[list[str]] = dataclasses.field(default_factory=list)
    scales: list[Scale] = dataclasses.field(default_factory=list)
    largest: float = 0.0
    training: tuple[Sequence[str], Sequence[str]] | None = None

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Conventions":
        """Format 1 read every file literally."""
        scales = [Scale(*fields) for fields in record.get("scales", ())]
        return cls(record.get("literal", True), record["columns"], scales, record.get("largest", 0.0))

    def to_record(self) -> dict[str, Any]:
        return {"literal": self.literal, "columns": self.columns, "scales": self.scales, "largest": self.largest}

    def read(self, path: Path) -> Keyed:
        return read_keyed(path, self.columns, literal=self.literal)

    def rows(self, keyed: Keyed, wanted: Sequence[str]) -> np.ndarray:
        """The vectors of these classes or images, in the run's units."""
        if self.training and keyed.columns and list(keyed.columns) not in self.columns:
            self.columns.append(list(keyed.columns))
        values, scale = rows_for(keyed, wanted), self._scale_of(keyed)
        if scale is not None:
            values = (values - np.array(scale.least)) * scale.factor
        elif self.training:
            self.largest = max(self.largest, float(abs(values).max()))
        if not self.training:
            _check_units(values, self.largest if scale is None else 1, keyed.origin)
        return values if scale is None else values.clip(*_LIMITS).astype(np.float32)

    def _scale_of(self, keyed: Keyed) -> Scale | None:
        names, width = list(map(loosely, keyed.columns)), keyed.values.shape[1]
        as_wide = [scale for scale in self.scales if len(scale.least) == width]
        same = next((scale for scale in as_wide if list(map(loosely, scale.columns)) == names), None)
        if not self.training:
            return same or next(iter(as_wide), None)
        if self.literal or not keyed.from_user:
            return None
        values = rows_for(keyed, self.training[keyed.by_image]).astype(np.float64)
        is_embedding = not keyed.columns and _USUAL_SIZES[0] < np.sqrt(np.mean(values**2)) < _USUAL_SIZES[1]
        if is_embedding:
            return None
        spread = np.ptp(values, axis=0)
        scale = Scale(list(keyed.columns), values.min(0).tolist(), (1 / np.where(spread, spread, np.inf)).tolist())
        if scale not in self.scales:
            self.scales.append(scale)
        return scale


def _check_units(values: np.ndarray, usual: float, origin: str) -> None:
    """`usual` is the largest magnitude in training, or 0 if that is not known."""
    too_large, too_flat = np.median(abs(values).max(1)) > 10 * usual, 0 < np.ptp(values, axis=0).max() < usual / 50
    if usual and (too_large or too_flat):
        raise InputError(f"{origin} has other units than the vectors that the run was trained on: use the same")
