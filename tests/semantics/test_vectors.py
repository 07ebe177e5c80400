import gzip
import zipfile

import numpy as np
import pytest

from fsljax.base.errors import InputError
from fsljax.runs.inputs import Inputs
from fsljax.semantics.vectors import class_vectors
from tests.data.test_layouts import random_images
from tests.helpers import tiny_config, write_class_folders

GLOVE = "the 9 9\nhouse at home 7 7\nhouse 1 0\nfinch 0 3\nHouse 5 5\nlinnet 8 8\nowl 2 2\n"


@pytest.fixture
def glove(tmp_path):
    (tmp_path / "glove.txt").write_text(GLOVE)
    return str(tmp_path / "glove.txt")


def test_a_class_is_the_mean_of_its_first_known_synonym(tmp_path, glove):
    with zipfile.ZipFile(tmp_path / "glove.zip", "w") as archive:
        archive.write(glove, "glove.txt")
    classes = ["n01532829", "zzz, linnet", "007.Barn_OWL", "House"]
    (tmp_path / "glove.txt.gz").write_bytes(gzip.compress(GLOVE.encode()))
    for path in (glove, str(tmp_path / "glove.zip"), str(tmp_path / "glove.txt.gz")):
        assert class_vectors(classes, [path], []).tolist() == [[0.5, 1.5], [8, 8], [2, 2], [5, 5]]
    assert class_vectors(["House"], [glove], [], lower=True).tolist() == [[1, 0]]


def test_each_word_falls_back_by_itself_and_a_dropped_one_is_named(tmp_path, messages):
    (tmp_path / "words.txt").write_text("fish 2 0\nflower 0 2\nstall 4 4\n")
    for _ in range(2):  # The second time from the cache.
        vectors = class_vectors(["Fish stall", "Flower stall", "Chese stall"], [str(tmp_path / "words.txt")], [])
        assert vectors.tolist() == [[3, 2], [2, 3], [4, 4]]
    assert sum(line.endswith("left out: 'chese' in Chese stall") for line in messages) == 2


def test_a_web_page_saved_as_a_word_file_is_named(tmp_path):
    (tmp_path / "words.txt").write_text('<!DOCTYPE html>\n<html lang="en" dir="ltr">\nowl quota exceeded\n')
    with pytest.raises(InputError, match="it is a web page"):
        class_vectors(["owl"], [str(tmp_path / "words.txt")], [])


def test_an_unknown_name_is_refused_until_it_is_given_another(tmp_path, glove):
    with pytest.raises(InputError, match=r"no word in the names of tyto.*semantics\.names"):
        class_vectors(["house", "tyto"], [glove], [])
    (tmp_path / "names.csv").write_text("class,name\ntyto,owl\n")
    assert class_vectors(["house", "tyto"], [glove], [], str(tmp_path / "names.csv")).tolist() == [[1, 0], [2, 2]]


@pytest.mark.real_data
def test_the_real_glove_archive(real_data):
    path = real_data / "glove.840B.300d-first100.zip"
    lines = zipfile.ZipFile(path).read("glove.840B.300d.txt").decode().splitlines()
    words = {line.split(" ")[0]: np.array(line.split(" ")[1:], "f") for line in lines}
    np.testing.assert_allclose(
        class_vectors(["the_time", "The"], [str(path)], []), [(words["the"] + words["time"]) / 2, words["The"]]
    )


def test_a_failed_download_names_the_other_ways(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(InputError, match=r"could not download glove.*semantics\.path.*semantics\.encoder"):
        class_vectors(["owl"], ["glove"], [])


def test_keyed_files_and_joined_sources(tmp_path, glove):
    np.savez(tmp_path / "a.npz", owl=[3.0, 4.0], house=[0.0, 2.0], unused=[1.0, 1.0])
    assert class_vectors(["house", "owl"], [str(tmp_path / "a.npz")], []).tolist() == [[0, 2], [3, 4]]
    assert class_vectors(["house"], [str(tmp_path / "a.npz"), glove], []).tolist() == [[0, 1, 1, 0]]


def test_vectors_that_do_not_fit_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", [[1.0], [np.nan]])
    with pytest.raises(InputError, match=r"shape \(2, 1\).*each of the 3 classes"):
        class_vectors(["a", "b", "c"], [str(tmp_path / "a.npy")], [])
    with pytest.raises(InputError, match="not numbers for b"):
        class_vectors(["a", "b"], [str(tmp_path / "a.npy")], [])


def test_the_authors_vectors_are_found_in_the_data_folder(tmp_path):
    for split, classes in random_images("miniimagenet", each=1).items():
        write_class_folders(tmp_path / split, classes)
    np.save(tmp_path / "mini-emb.npy", np.arange(100.0)[:, None] / 64)
    knowledge = Inputs(tiny_config({"data.root": tmp_path})).knowledge
    assert knowledge["val"].semantics.ravel().tolist() == [row / 64 for row in range(64, 80)]


@pytest.mark.hub
def test_sentence_vectors_are_unit_and_mean_something(tmp_path):
    pytest.importorskip("tokenizers")
    (tmp_path / "a.csv").write_text("class,description\nc1,a young dog\nc2,a puppy that barks\nc3,a tax form\n")
    dog, puppy, form = class_vectors(["c1", "c2", "c3"], [], ["all-MiniLM-L6-v2"], str(tmp_path / "a.csv"))
    assert np.linalg.norm(dog) == pytest.approx(1, abs=1e-5)
    assert dog @ puppy > dog @ form + 0.2
