"""Class vectors from GloVe, read as a stream that keeps only the words needed."""

import contextlib
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np

from fsljax.errors import InputError, listed, reading
from fsljax.files import cached, stamp
from fsljax.formats.hub import download
from fsljax.progress import log

_OTHER_WAYS = (
    "Pass --config.semantics.path= a copy of glove.840B.300d.zip (nlp.stanford.edu/projects/glove) or a .npy, "
    ".npz or .csv of class vectors, or pass --config.semantics.encoder= a sentence encoder"
)


def download_glove() -> Path:
    return download("stanfordnlp/glove", "glove.840B.300d.zip", otherwise=_OTHER_WAYS)


def embed_names(path: Path, names: Mapping[str, str]) -> np.ndarray:
    """For each class, the mean over the words of its first synonym that has any known word.

    Names are tried as written, and then in lower case.
    """
    choices = {
        class_id: [synonym.split() for text in (name, name.lower()) for synonym in text.split(",")]
        for class_id, name in names.items()
    }

    def build(folder: Path) -> None:
        log.info(f"Reading word vectors from {path}")
        vectors = _read_words(path, {word for synonyms in choices.values() for words in synonyms for word in words})
        known = {
            class_id: next(filter(None, ([vectors[w] for w in words if w in vectors] for words in synonyms)), None)
            for class_id, synonyms in choices.items()
        }
        if unknown := [f"{class_id} ('{names[class_id]}')" for class_id, found in known.items() if not found]:
            raise InputError(
                f"{path} knows no word in the names of {listed(unknown)}: give other names in a CSV with the "
                "columns class,name and pass --config.semantics.names=FILE"
            )
        np.save(folder / "vectors.npy", np.stack([np.mean(found, 0) for found in known.values() if found]))

    key = stamp([path]), list(names.items())
    return cached("words", key, build, lambda folder: np.load(folder / "vectors.npy"))


@contextlib.contextmanager
def _open_text(path: Path) -> Iterator[IO[bytes]]:
    if path.suffix.lower() != ".zip":
        with path.open("rb") as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".txt") and "__MACOSX" not in name]
        if len(members) != 1:
            raise ValueError(f"it holds {len(members)} .txt files, so unpack it and name one")
        with archive.open(members[0]) as member:
            yield member


def _read_words(path: Path, words: set[str]) -> dict[str, np.ndarray]:
    wanted, found, width = {word.encode() for word in words}, {}, 0
    with reading(path, "GloVe vectors"), _open_text(path) as file:
        for line in file:
            if width < 2:  # The first line gives the width, unless it is word2vec's header of two counts.
                line = line.removeprefix(b"\xef\xbb\xbf")
                width = len(line.split()) - 1
            if (word := line[: line.find(b" ")]) in wanted and width > 1:
                values = line.split()[1:]
                if len(values) < width:
                    raise ValueError(f"the line of '{word.decode()}' is cut short")
                if len(values) == width:  # A longer line is a token with spaces in it.
                    found[word.decode()] = np.array(values, np.float32)
                    wanted.remove(word)
                    if not wanted:
                        break
        if width < 2:
            raise ValueError("no line has a word followed by numbers")
    return found
