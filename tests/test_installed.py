"""The demo, from a wheel and from a git URL, away from the checkout and without TensorFlow."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT

WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None; from fsljax.main import main; sys.exit(main())"


@pytest.mark.parametrize(("origin", "seed"), [("wheel", 0), pytest.param("git", 2027, marks=pytest.mark.long)])
def test_combined_beats_pn_in_the_installed_demo(tmp_path, origin, seed):
    pip, source = [sys.executable, "-m", "pip", "--quiet"], f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        copy = tmp_path / "source"
        for folder in ("fsljax", "experiments"):
            shutil.copytree(ROOT / folder, copy / folder)
        for file in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / file, copy)
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, copy], check=True)
        (source,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", source], check=True)
    command = [
        sys.executable,
        "-c",
        WITHOUT_TENSORFLOW,
        "--config=demo",
        f"--config.data.root=demo:{seed}",
        "--workdir=run",
    ]
    env = {**os.environ, "PYTHONPATH": str(tmp_path / "site"), "XLA_FLAGS": ""}
    printed = subprocess.run(command, cwd=tmp_path, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(printed)
    assert all(word in printed for word in ("synthetic", "PN", "Combined"))
    assert {"benchmarks", "templates"} <= {path.parent.name for path in (tmp_path / "site").glob("fsljax/*/*/*")}
    results = json.loads((tmp_path / "run/results.json").read_text())
    ours, plain = results["test"], results["baseline"]
    assert plain["accuracy"] < 90 and ours["accuracy"] - plain["accuracy"] > ours["ci95"] + plain["ci95"]
