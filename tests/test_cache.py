import filelock
import numpy as np

from fsljax.base.files import cached
from fsljax.main import main


def entry(key):
    def build(folder):
        np.save(folder / "rows.npy", np.ones(250_000))

    return cached("embeddings", key, build, lambda folder: np.load(folder / "rows.npy", mmap_mode="r"))


def test_clearing_spares_what_is_being_written_what_is_mapped_and_what_is_not_ours(empty_cache, capsys):
    mapped, busy = entry("mapped"), entry("busy")
    (notes := empty_cache / "embeddings/notes.txt").write_text("mine")
    assert main(["cache"]) == 0
    assert f"4.0 MB  in {empty_cache}" in capsys.readouterr().out
    with filelock.FileLock(busy.filename.parent.with_suffix(".lock")):
        assert main(["cache", "--clear"]) == 0
    printed = capsys.readouterr().out
    assert "Kept 1 entries" in printed and "2.0 MB  in" in printed
    assert mapped.sum() == entry("mapped").sum() == 250_000 and notes.exists()
