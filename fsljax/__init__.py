"""Few-shot image classification guided by class semantics."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from fsljax.catalog import register_head as register_head
    from fsljax.classify.audit import audit_labels as audit_labels
    from fsljax.classify.classifier import Classifier as Classifier
    from fsljax.config import load_config as load_config
    from fsljax.defaults import default_config as default_config
    from fsljax.errors import InputError as InputError
    from fsljax.experiment import evaluate_run as evaluate_run
    from fsljax.experiment import run_experiment as run_experiment
    from fsljax.features import embed as embed
    from fsljax.features import evaluate_features as evaluate_features
    from fsljax.models.heads.base import Head as Head
    from fsljax.models.task import Scores as Scores
    from fsljax.models.task import Task as Task
    from fsljax.reports.report import write_report as write_report

# Imported on first use, so that `fsljax --help` and the decoding processes do not wait for JAX.
_HOMES = {
    "Classifier": "classify.classifier",
    "Head": "models.heads.base",
    "InputError": "errors",
    "Scores": "models.task",
    "Task": "models.task",
    "audit_labels": "classify.audit",
    "embed": "features",
    "evaluate_features": "features",
    "default_config": "defaults",
    "evaluate_run": "experiment",
    "load_config": "config",
    "register_head": "catalog",
    "run_experiment": "experiment",
    "write_report": "reports.report",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fsljax' has no attribute '{name}'")
    return getattr(importlib.import_module(f"fsljax.{_HOMES[name]}"), name)
