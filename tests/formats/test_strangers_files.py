import io
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fsljax.base.errors import InputError
from fsljax.formats import pth
from fsljax.formats.arrays import load_npy, load_npz
from fsljax.formats.pickles import load_pickle
from fsljax.formats.pth import load_pth
from fsljax.formats.weights import read_weights, save_weights
from fsljax.semantics.keyed import read_keyed
from tests.data.test_images import declared_png
from tests.helpers import ROOT
from tests.pth_writer import write_pth

VALUES = np.arange(6, dtype="f").reshape(2, 3)


@pytest.mark.parametrize("legacy", [False, True])
def test_both_checkpoint_formats_and_strided_views(tmp_path, legacy):
    assert np.array_equal(load_pth(write_pth(tmp_path / "a.pth", {"w": VALUES}, legacy))["w"], VALUES)
    view = write_pth(tmp_path / "b.pth", {"w": VALUES}, legacy, offset=1, shape=(2, 2), strides=(1, 3))
    assert np.array_equal(load_pth(view)["w"], VALUES[:, 1:].T)


@pytest.mark.parametrize(
    "view", [{"offset": 1}, {"offset": -1}, {"strides": (-3, 1)}, {"shape": (10**6, 10**6), "strides": (0, 0)}]
)
def test_a_tensor_outside_its_storage_is_refused(tmp_path, view):
    with pytest.raises(InputError, match="outside its storage"):
        load_pth(write_pth(tmp_path / "a.pth", {"w": VALUES}, **view))


@pytest.mark.parametrize("container", ["pickle", "legacy", "zip"])
def test_code_in_a_pickle_is_refused_and_not_run(tmp_path, container):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / "file"
    path.write_bytes(pickle.dumps(MakesFolder()))
    if container == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("../data.pkl", pickle.dumps(MakesFolder()))
    with pytest.raises(InputError, match=r"names \w+\.mkdir, which is refused"):
        (load_pickle if container == "pickle" else load_pth)(path)
    assert [item.name for item in tmp_path.iterdir()] == ["file"]


def test_object_arrays_are_refused(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(np.array([{}], object)))
    np.save(tmp_path / "a.npy", np.array([{}], object))
    for read, name in [(load_pickle, "a.pkl"), (load_npy, "a.npy")]:
        with pytest.raises(InputError, match=r"(?i)object"):
            read(tmp_path / name)


def test_python_2_pickles_are_read(tmp_path):
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    state = b"(K\x01K\x02\x85cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
    state += b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U\x02\xfe\x01tb"
    (tmp_path / "a.pkl").write_bytes(b"\x80\x02}U\x04data" + array + state + b"s.")
    assert load_pickle(tmp_path / "a.pkl")["data"].tolist() == [254, 1]


def test_declared_sizes_are_refused_before_memory_is_taken(tmp_path, monkeypatch):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("a.npy", header.getvalue())
    for read, name in [(load_npy, "a.npy"), (load_npz, "a.npz")]:
        with pytest.raises(InputError, match="more than it holds"):
            read(tmp_path / name)
    monkeypatch.setattr(pth, "MOST_BYTES", 100)
    with pytest.raises(InputError, match="more than the limit"):
        load_pth(write_pth(tmp_path / "a.pth", {"w": VALUES}))


CAPPED = """
import resource, sys, pathlib
from fsljax.data.images import Resize, decode
from fsljax.base.errors import InputError
from fsljax.formats.pickles import load_pickle
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        print(decode([str(path)], Resize(16)).problems[0] if path.suffix == ".png" else type(load_pickle(path)))
    except InputError as error:
        print(error)
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_small_files_that_ask_for_gigabytes_take_none(tmp_path):
    nested = [0] * 100
    for _ in range(6):
        nested = [nested] * 100
    gigabyte = (1 << 30).to_bytes(8, "little")
    files = {
        "1.pkl": b"\x80\x02]r\x00\x00\x00\x04.",  # A memo index of 67 million.
        "2.pkl": pickle.dumps(nested),
        "3.pkl": b"\x80\x05\x96" + gigabyte,
        "4.pkl": b"\x80\x05\x8e" + gigabyte,
        "5.png": declared_png(13_000, 13_000),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    printed = subprocess.check_output([sys.executable, "-c", CAPPED, tmp_path], cwd=ROOT, text=True, timeout=60)
    *outcomes, peak_kib = printed.splitlines()
    expected = ["list", "list", "cannot be read", "cannot be read", "over the limit"]
    assert all(word in outcome for word, outcome in zip(expected, outcomes, strict=True)), outcomes
    assert int(peak_kib) < 300_000


@pytest.mark.parametrize("read", [load_pickle, load_pth, load_npy, load_npz, read_weights])
def test_a_web_page_saved_as_an_archive_is_named(tmp_path, read):
    (tmp_path / "download").write_text("\n<!DOCTYPE html><title>Quota exceeded</title>")
    with pytest.raises(InputError, match="it is a web page"):
        read(tmp_path / "download")


WRITERS = {
    "zip.pth": (lambda path: write_pth(path, {"w": VALUES}), load_pth),
    "legacy.pth": (lambda path: write_pth(path, {"w": VALUES}, legacy=True), load_pth),
    "a.pkl": (lambda path: path.write_bytes(pickle.dumps({"data": VALUES, "labels": [np.int64(1)]}, 2)), load_pickle),
    "a.npy": (lambda path: np.save(path, VALUES), load_npy),
    "a.npz": (lambda path: np.savez(path, a=VALUES[0], b=VALUES[1]), read_keyed),
    "a.csv": (lambda path: path.write_text('class,x,y\ncat,1,2.5\n"d,og",3,4\n'), read_keyed),
    "a.safetensors": (lambda path: save_weights(path, {"params": {"w": VALUES}}), read_weights),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=400, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    edits=st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 4), st.binary(max_size=4)), min_size=1, max_size=4)
)
def test_a_damaged_file_is_read_or_refused_in_one_line(tmp_path, name, edits):
    write, read = WRITERS[name]
    write(tmp_path / name)
    content = bytearray((tmp_path / name).read_bytes())
    for position, length, replacement in edits:
        start = position % len(content)
        content[start : start + length] = replacement
    (tmp_path / name).write_bytes(content)
    try:
        read(tmp_path / name)
    except InputError as error:
        assert name in str(error)
