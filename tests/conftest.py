import logging
import os
import tarfile
from pathlib import Path
from unittest import mock

import jax
import pytest

from tests import shapes

shapes.install()
jax.config.update("jax_numpy_rank_promotion", "raise")

from fsljax import run_experiment  # noqa: E402 (after the line that instruments it)
from fsljax.base.progress import log  # noqa: E402
from fsljax.config import catalog  # noqa: E402
from tests.helpers import tiny_config  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """One cache for the whole test run, shared by its workers, and never the user's own."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    os.environ["FSLJAX_CACHE"] = str(folder)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / "compiled")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    return folder


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FSLJAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def own_heads():
    """Forgets the heads and backbones that a test registers."""
    with mock.patch.dict(catalog.HEADS), mock.patch.dict(catalog.BACKBONES):
        yield


@pytest.fixture
def messages():
    """What fsljax logs."""
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    log.addHandler(handler)
    yield lines
    log.removeHandler(handler)


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run of all three stages. Tests must not change it."""
    workdir = tmp_path_factory.mktemp("tiny_run")
    run_experiment(tiny_config(), workdir)
    return workdir


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FSLJAX_TEST_DATA"):
        pytest.skip("set FSLJAX_TEST_DATA to the folder of real data (docs/development.md)")
    return Path(os.environ["FSLJAX_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def mini(real_data, cache):
    from fsljax.base.files import cached

    def unpack(folder):
        for archive in sorted(real_data.glob("miniimagenet-*.tar.xz")):
            with tarfile.open(archive) as tar:
                tar.extractall(folder / "all", filter="data")

    def find(folder):
        return (folder / "all" / "miniimagenet").resolve(strict=True)

    return cached("test-data", "mini", unpack, find)
