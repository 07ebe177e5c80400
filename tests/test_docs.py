"""The examples in the README, the docs and the notebook."""

import doctest
import functools
import json
import re
import shlex
import shutil

import numpy as np
import pytest

import fsljax
from fsljax import load_config
from fsljax.cli.parser import make_parser, take_overrides
from fsljax.config.files import call_in_file
from fsljax.config.loading import resolve, with_overrides
from fsljax.main import main
from tests.helpers import ROOT, TINY, demo_images, flags, write_class_folders

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@functools.wraps(load_config)
def load_tiny_config(name, overrides=None):
    return load_config(name, TINY | (overrides or {}))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def check_without_running(arguments):
    rest, overrides = take_overrides(arguments)
    options = make_parser().parse_args(["train", *rest] if rest[0].startswith("--") else rest)
    if hasattr(options, "table"):
        resolve(with_overrides(call_in_file(options.table, "get_table", "").columns[0].recipe, overrides))
    elif getattr(options, "config", None):
        resolve(load_config(options.config, overrides))


@pytest.fixture
def readers_folder(tmp_path, tiny_run, monkeypatch, own_heads):
    """What the examples take for granted. Training is shortened."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_run, tmp_path / "runs/demo")
    write_class_folders(tmp_path / "photos", demo_images(classes=2, each=2))
    write_class_folders(tmp_path / "new", demo_images(classes=1, each=1))
    monkeypatch.setattr("fsljax.load_config", load_tiny_config, raising=False)


@pytest.mark.large
def test_every_public_name_has_an_example_that_runs(readers_folder):
    for name in fsljax.__all__:
        example = doctest.DocTestParser().get_doctest(
            getattr(fsljax, name).__doc__, {"fsljax": fsljax, "np": np, "__name__": __name__}, name, None, None
        )
        assert doctest.DocTestRunner().run(example)[:2] == (0, len(example.examples)) != (0, 0), name
        assert f"`{name}" in (ROOT / "docs/api.md").read_text(encoding="utf-8")


def with_examples(page):
    classifies = any("fsljax predict --classes" in block for block in blocks(page, "sh"))
    return pytest.param(page, id=page.name, marks=[pytest.mark.large] * classifies)


@pytest.mark.parametrize("page", [with_examples(page) for page in PAGES if blocks(page, "(?:sh|python)")])
def test_examples(page, tmp_path, readers_folder):
    """A command with a PLACEHOLDER, or one that downloads data, is only checked."""
    namespace = {}
    for code in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / named[1]).write_text(code, encoding="utf-8")
        else:
            exec(code, namespace)
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if command := re.match(r"(?:\w+=\S+ +|srun )*(?:fsljax|python -m fsljax\.main) (.*)", line):
            arguments = shlex.split(command[1], comments=True)
            check_without_running(arguments)
            if not re.search(r"\b[A-Z_]{4,}|cifar|^reproduce|^--config=(asl_)?demo", " ".join(arguments)):
                assert main([*arguments, *(flags(TINY) if arguments[0].startswith("--") else [])]) == 0, line


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_notebooks_offline_cells(tmp_path, monkeypatch, own_heads):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fsljax.load_config", load_tiny_config, raising=False)
    namespace = {"__name__": "__main__"}
    for cell in json.loads((ROOT / "docs/fsljax.ipynb").read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code" and "online" not in cell["metadata"].get("tags", ()):
            exec("".join(cell["source"]), namespace)
    assert namespace["results"]["test"]["episodes"] == 40
    assert len(namespace["predictions"]) == 12 and len(namespace["pictures"]) >= 2
    assert [row[0] for row in namespace["table"].rows][1:] == ["model.head=projected", "model.head=bdcspn †"]


def test_the_notebooks_first_cell_finds_the_clone_that_it_is_in(monkeypatch):
    commands = []
    monkeypatch.chdir(ROOT / "docs")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    monkeypatch.setattr("subprocess.run", lambda command, check: commands.append(command))
    exec("".join(json.loads((ROOT / "docs/fsljax.ipynb").read_bytes())["cells"][1]["source"]), {})
    assert [command[-1] for command in commands] == [str(ROOT)]
