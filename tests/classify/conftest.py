import pytest

from fsljax import run_experiment
from tests.classify.scenes import COLOURS, blots
from tests.helpers import UNTRAINED, tiny_config, write_class_folders


@pytest.fixture(scope="session")
def plain_run(tiny_run, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("plain_run")
    run_experiment(tiny_config(UNTRAINED | {"model.head": "cosine", "model.init": tiny_run / "pretrain"}), workdir)
    return workdir


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sizes = dict(zip(COLOURS, (1, 3, 12), strict=True))
    write_class_folders(tmp_path / "support", {name: blots(colour, sizes[name]) for name, colour in COLOURS.items()})
    write_class_folders(tmp_path / "new", {name: blots(colour, 2, seed=1) for name, colour in COLOURS.items()})
    return tmp_path
