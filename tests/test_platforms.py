"""What other systems need, as far as this one can stand in for them."""

import ast
import importlib.metadata
import ntpath
import re
import sys
import tomllib
import types

import pytest

from fsljax import load_config
from fsljax.base import devices, hosts
from fsljax.data import source
from tests.helpers import ROOT


def test_every_import_is_declared():
    def canonical(name):
        return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = set(map(canonical, [*project["dependencies"], *extras["tf"], *extras["onnx"], *extras["heic"]]))
    nodes = [node for path in ROOT.glob("fsljax/**/*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    providers = importlib.metadata.packages_distributions()
    for module in {name.split(".")[0] for name in modules} - {"fsljax", *sys.stdlib_module_names}:
        assert declared & set(map(canonical, providers.get(module, [module]))), module


def test_the_accelerators_extras_are_jaxs_own():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    named = {re.fullmatch(r"jax\[(.+)\]", extras[name][0])[1] for name in ("cuda", "tpu")}
    assert named <= set(importlib.metadata.metadata("jax").get_all("Provides-Extra"))


def test_windows_has_no_sysconf_and_other_slashes(monkeypatch):
    monkeypatch.delattr("os.sysconf")
    assert devices.memory_bytes() > 2**20
    monkeypatch.setattr(source, "os", types.SimpleNamespace(sep=ntpath.sep))
    assert source.relative_name(r"C:\data\train\cat\1.jpg", "C:\\data\\") == "train/cat/1.jpg"
    paths = load_config("demo", {"semantics.path": r"('C:\Users\new.csv', 'D:\b.npy')"}).semantics.path
    assert paths == (r"C:\Users\new.csv", r"D:\b.npy")


@pytest.mark.parametrize(("capability", "expected"), [("7.5", False), ("8.0", True), ("12.0", True), (None, True)])
def test_bfloat16_is_chosen_only_where_the_device_has_it(monkeypatch, capability, expected):
    device = types.SimpleNamespace(**{"compute_capability": capability} if capability else {})
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr("jax.local_devices", lambda: [device])
    assert devices.has_bfloat16() == expected


@pytest.mark.parametrize(
    ("tasks", "rank", "visible", "expected"),
    [
        (2, 0, "0,1,2,3", [0, 1, 2, 3]),
        (8, 3, "0,1,2,3", [3]),
        (4, 1, "0,1,2,3", [2, 3]),
        (8, 3, "0", [0]),
        (4, 1, "2,3", [0, 1]),
    ],
    ids=["a task a node", "a task a GPU", "two GPUs a task", "bound to one", "bound to two"],
)
def test_slurms_tasks_use_every_gpu_once(monkeypatch, tasks, rank, visible, expected):
    job = {"NTASKS": tasks, "STEP_NUM_NODES": 2, "LOCALID": rank, "GPUS_ON_NODE": 4}
    for name, value in {
        **{f"SLURM_{key}": value for key, value in job.items()},
        "CUDA_VISIBLE_DEVICES": visible,
    }.items():
        monkeypatch.setenv(name, str(value))
    given = {}
    monkeypatch.setattr("jax.distributed.initialize", lambda **options: given.update(options))
    hosts.join_hosts()
    assert given["local_device_ids"] == expected
