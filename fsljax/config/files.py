"""Running a config file, which may import the files beside it."""

import importlib
import runpy
import sys
from pathlib import Path
from typing import Any

from fsljax.base.errors import InputError, listed
from fsljax.config.fingerprints import is_users_file

_imported_by_configs: set[str] = set()


def shipped_folder() -> Path:
    package = Path(__file__).parent.parent
    return package / "experiments" if (package / "experiments").is_dir() else package.parent / "experiments"


def find_experiment(name: str | Path) -> Path:
    """A config file, or a shipped experiment by name."""
    path, shipped = Path(name).expanduser(), shipped_folder()
    if path.is_file():
        return path
    if path.parent in (Path(), Path("experiments")) and (shipped / f"{path.stem}.py").is_file():
        return shipped / f"{path.stem}.py"
    names = sorted(file.stem for file in shipped.glob("[a-z]*.py"))
    raise InputError(f"there is no config '{name}': give a Python file, or one of {listed(names, 99)}")


def call_in_file(name: str | Path, function: str, otherwise: str) -> Any:
    path = find_experiment(name)
    folder, is_shipped = path.resolve().parent, path.parent == shipped_folder()
    if not is_shipped:
        _import_afresh_from(folder)
    before = set(sys.modules)
    try:
        defined = runpy.run_path(str(path), run_name="fsljax_config") if path.suffix == ".py" else {}
        if function not in defined:
            raise InputError(f"{path} is not a Python file that defines {function}(): {otherwise}")
        return defined[function]()
    finally:
        for module in set(sys.modules) - before:
            file = getattr(sys.modules[module], "__file__", None)
            if not is_shipped and is_users_file(file) and Path(str(file)).resolve().is_relative_to(folder):
                _imported_by_configs.add(module)


def _import_afresh_from(folder: Path) -> None:
    """As Python does for a script. Files that an earlier config imported may have been edited since."""
    while _imported_by_configs:
        sys.modules.pop(_imported_by_configs.pop(), None)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    sys.dont_write_bytecode = True  # Python would not notice an edit within a second that keeps a file's size.
    importlib.invalidate_caches()


def register_from(config: str | None) -> None:
    """Runs a config file for the heads and backbones that it registers."""
    if config:
        call_in_file(config, "get_config", "name the file that the run was trained with")
