"""Class vectors from GloVe, read as a stream that keeps only the words needed."""

import contextlib
import gzip
import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np

from fsljax.base.errors import InputError, listed, reading
from fsljax.base.files import cached, stamp
from fsljax.base.progress import log
from fsljax.formats.hub import download

_OTHER_WAYS = (
    "Pass --config.semantics.path= a copy of glove.840B.300d.zip (nlp.stanford.edu/projects/glove) or a .npy, "
    ".npz or .csv of class vectors, or pass --config.semantics.encoder= a sentence encoder"
)


def download_glove() -> Path:
    return download("stanfordnlp/glove", "glove.840B.300d.zip", otherwise=_OTHER_WAYS)


def embed_names(path: Path, names: Mapping[str, str], *, literal: bool = False) -> np.ndarray:
    """For each class, the mean over the words of its first synonym that has any known word.

    Each word is tried as written, and then in lower case. With `literal`, only a whole name falls back.
    """
    words = {word for name in names.values() for word in f"{name} {name.lower()}".replace(",", " ").split()}
    vectors, means, dropped, unknown = _word_vectors(path, words), [], [], []
    for class_id, name in names.items():
        for synonym in (f"{name},{name.lower()}" if literal else name).split(","):
            spelled = [word if literal or word in vectors else word.lower() for word in synonym.split()]
            if known := [vectors[word] for word in spelled if word in vectors]:
                means.append(np.mean(known, 0))
                dropped += [f"'{word}' in {class_id}" for word in spelled if word not in vectors]
                break
        else:
            unknown.append(f"{class_id} ('{name}')")
    other_names = "give other names in a CSV with the columns class,name and pass --config.semantics.names=FILE"
    if unknown:
        raise InputError(f"{path} knows no word in the names of {listed(unknown)}: {other_names} (or --names FILE)")
    if dropped:
        log.warning(f"Warning: {path} lacks these words, which are left out: {listed(dropped, 20)}")
    return np.stack(means)


def _word_vectors(path: Path, words: set[str]) -> dict[str, np.ndarray]:
    def build(folder: Path) -> None:
        log.info(f"Reading word vectors from {path}")
        found = {word: values.tolist() for word, values in _read_words(path, words).items()}
        (folder / "words.json").write_text(json.dumps(found), encoding="utf-8")

    key = stamp([path]), sorted(words)
    found = cached("words", key, build, lambda folder: json.loads((folder / "words.json").read_bytes()))
    return {word: np.array(values, np.float32) for word, values in found.items()}


@contextlib.contextmanager
def _open_text(path: Path) -> Iterator[IO[bytes]]:
    if path.suffix.lower() != ".zip":
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file  # type: ignore[misc]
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
                width = len(np.array(line.split()[1:], np.float32))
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
