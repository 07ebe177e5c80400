"""Few-shot image classification guided by class semantics."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from fsljax.base.errors import InputError as InputError
    from fsljax.classify.audit import audit_labels as audit_labels
    from fsljax.classify.classifier import Classifier as Classifier
    from fsljax.classify.features import embed as embed
    from fsljax.classify.features import evaluate_features as evaluate_features
    from fsljax.classify.scoring import score_classifier as score_classifier
    from fsljax.config.loading import load_config as load_config
    from fsljax.config.registering import register_backbone as register_backbone
    from fsljax.config.registering import register_head as register_head
    from fsljax.config.setting import Setting as Setting
    from fsljax.defaults import default_config as default_config
    from fsljax.models.backbones import Backbone as Backbone
    from fsljax.models.heads.base import Head as Head
    from fsljax.models.task import Scores as Scores
    from fsljax.models.task import Task as Task
    from fsljax.papers.sweep import run_sweep as run_sweep
    from fsljax.reports.report import write_report as write_report
    from fsljax.runs.experiment import run_experiment as run_experiment
    from fsljax.runs.testing import evaluate_run as evaluate_run
    from fsljax.runs.testing import write_episodes as write_episodes

# Imported on first use, so that `fsljax --help` and the decoding processes do not wait for JAX.
_HOMES = {
    "Backbone": "models.backbones",
    "Classifier": "classify.classifier",
    "Head": "models.heads.base",
    "InputError": "base.errors",
    "Scores": "models.task",
    "Setting": "config.setting",
    "Task": "models.task",
    "audit_labels": "classify.audit",
    "default_config": "defaults",
    "embed": "classify.features",
    "evaluate_features": "classify.features",
    "evaluate_run": "runs.testing",
    "load_config": "config.loading",
    "register_backbone": "config.registering",
    "register_head": "config.registering",
    "run_experiment": "runs.experiment",
    "run_sweep": "papers.sweep",
    "score_classifier": "classify.scoring",
    "write_episodes": "runs.testing",
    "write_report": "reports.report",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fsljax' has no attribute '{name}'")
    return getattr(importlib.import_module(f"fsljax.{_HOMES[name]}"), name)
