"""Chooses where each kind of class vector comes from: for a run, and for the new classes that a classifier brings."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fsljax.base.errors import InputError, listed
from fsljax.data.source import Keyed
from fsljax.semantics.conventions import Conventions
from fsljax.semantics.knowledge import Knowledge
from fsljax.semantics.vectors import class_vectors, uses_names


class Needs(NamedTuple):
    semantics: bool  # The head's.
    attributes: bool  # The attention's.

    @property
    def fields(self) -> list[str]:
        """Those of `Knowledge` to fill."""
        return ["semantics"] * self.semantics + ["class_attributes"] * self.attributes


@dataclasses.dataclass(frozen=True)
class Sources:
    """What the user has named. The last three say how this data set's classes are looked up."""

    paths: Sequence[str | Keyed] = ()
    encoders: Sequence[str] = ()
    names: str = ""
    attributes: str = ""
    fallback: str = "glove"
    lower_case: bool = False
    row_orders: Sequence[Sequence[str]] | None = None

    @property
    def names_vectors(self) -> bool:
        return bool(self.paths or self.encoders or self.names)

    @property
    def reads_names(self) -> bool:
        return bool(not self.paths or self.encoders or any(map(uses_names, self.paths)))


@dataclasses.dataclass(frozen=True)
class Choice:
    """For each field of `Knowledge`, a table of attributes or the sources of vectors."""

    origins: Mapping[str, Keyed | Sources]
    conventions: Conventions

    @property
    def from_vectors(self) -> list[str]:
        return [field for field, origin in self.origins.items() if isinstance(origin, Sources)]

    @property
    def table(self) -> Keyed | None:
        return next((origin for origin in self.origins.values() if isinstance(origin, Keyed)), None)

    def knowledge(self, classes: Sequence[str], images: Sequence[str] = ()) -> Knowledge:
        rows: dict[int, Any] = {}  # By origin, which both fields may share.
        known = {}
        for field, origin in self.origins.items():
            by_image = isinstance(origin, Keyed) and origin.by_image
            if id(origin) not in rows:
                rows[id(origin)] = self._rows(origin, images if by_image else classes)
            known["image_attributes" if by_image else field] = rows[id(origin)]
        return Knowledge(**known)

    def _rows(self, origin: Keyed | Sources, wanted: Sequence[str]) -> Any:
        if isinstance(origin, Keyed):
            if not wanted:
                raise InputError(f"{origin.origin} has a row for each image: give one with a row for each class")
            return self.conventions.rows(origin, wanted)
        paths = origin.paths if origin.paths or origin.encoders else (origin.fallback,)
        options = origin.names, origin.lower_case, self.conventions, origin.row_orders
        return class_vectors(wanted, paths, origin.encoders, *options)


def choose_for_run(
    needs: Needs, sources: Sources, own_attributes: Callable[[], Keyed] | None, conventions: Conventions
) -> Choice:
    """A head takes vectors that are named, and attention takes attributes. Each stands in for the other."""
    table = None
    vectors_stand_in = sources.names_vectors and not needs.semantics
    if needs.fields and sources.attributes:
        table = conventions.read(Path(sources.attributes).expanduser())
    elif needs.fields and own_attributes and not vectors_stand_in:
        table = own_attributes()
    origins: dict[str, Keyed | Sources] = {
        "semantics": sources if sources.names_vectors else table or sources,
        "class_attributes": table or sources,
    }
    return Choice({field: origins[field] for field in needs.fields}, conventions)


class RunVectors(NamedTuple):
    """What a finished run knows of its class vectors."""

    sources: Sources
    from_vectors: Sequence[str]
    conventions: Conventions
    kept: Mapping[str, Any]  # `classes`, and their rows of each field.


def describe_by_tower(classes: Sequence[str], given: Sources, tower: str) -> Knowledge:
    """Vectors in the space of the image features, with no run: those that are given, or else the text tower's."""
    if given.attributes or (given.names and (given.paths or not tower)):
        raise InputError(
            "this model has no use for --names or --attributes: leave them out, or use a --model that reads names, "
            "such as the default one"
        )
    if not (given.paths or tower):
        return Knowledge()
    sources = dataclasses.replace(given, encoders=() if given.paths else (tower,))
    return Choice({"semantics": sources}, Conventions(literal=bool(given.paths))).knowledge(classes)


def describe_new_classes(classes: Sequence[str], needs: Needs, given: Sources, run: RunVectors | None) -> Knowledge:
    """From what is given; else what the run knows of these very classes; else from their names, as the run did."""
    if run is None and needs.fields:
        raise InputError("a saved classifier cannot describe new classes to its run's head: pass that run as --model")
    if run is None or not needs.fields:
        if given.names_vectors or given.attributes:
            raise InputError(
                "this model uses no semantics: leave out --names, --semantics and --attributes, or name another --model"
            )
        return Knowledge()
    vectors = Sources(given.paths or run.sources.paths, run.sources.encoders, given.names)
    if given.names and not vectors.reads_names:
        raise InputError("--names has no effect on vectors that are given: leave it out, or pass --semantics=glove")
    row_of = {class_id: row for row, class_id in enumerate(run.kept["classes"].tolist())}
    is_bare_array = any(isinstance(path, str) and path.lower().endswith(".npy") for path in run.sources.paths)
    origins: dict[str, Keyed | Sources] = {}
    kept = {}
    for field in needs.fields:
        if given.attributes and not (given.paths and field in run.from_vectors):
            origins[field] = run.conventions.read(Path(given.attributes).expanduser())
        elif not given.names_vectors and field in run.kept and row_of.keys() >= set(classes):
            kept[field] = run.kept[field][[row_of[class_id] for class_id in classes]]
        elif given.paths or (field in run.from_vectors and not is_bare_array):
            origins[field] = vectors
        else:
            raise InputError(
                f"the run's class vectors cannot be made from names such as {listed(classes, 3)}: pass --attributes or "
                "--semantics with a table of the same kind of vectors (--semantics=glove if they were GloVe's)"
            )
    known = Choice(origins, run.conventions).knowledge(classes)._replace(**kept)
    for field in origins.keys() & run.kept.keys():
        if (width := getattr(known, field).shape[1]) != run.kept[field].shape[1]:
            raise InputError(f"the run was trained on class vectors of width {run.kept[field].shape[1]}, not {width}")
    return known
