"""What keeps a run of an earlier format as it was, though the defaults have moved on."""

from collections.abc import Iterable, Mapping
from typing import Any

from ml_collections import ConfigDict

from fsljax.defaults import declared


def in_format_1() -> dict[str, Any]:
    """The defaults of format 1, where today's differ."""
    return {key: setting.in_format_1 for key, setting in declared().items() if setting.in_format_1 is not None}


def settings_to_keep(config: ConfigDict, stored: ConfigDict, overridden: Iterable[str]) -> Mapping[str, Any]:
    """The settings of a format 1 run that `config` would change only because its defaults are newer."""
    unasked = [
        key for key, old in in_format_1().items() if config[key] == declared()[key].default and stored[key] == old
    ]
    alphas = config.model.alpha
    if isinstance(alphas, tuple) and stored.model.alpha == alphas[0]:  # The recipes had that one, and now choose.
        unasked.append("model.alpha")
    return {key: stored[key] for key in unasked if key not in overridden and stored[key] != config[key]}


def as_in_format_1(settings: Mapping[str, Any]) -> dict[str, Any]:
    """An identity without what format 1 lacked, where that changes nothing. Its hash then finds the same folders."""
    unchanged = {"data.padding": 8, "asl.zero_attributes": False, "bayes.cautious": False}
    unchanged |= {"episode.most_way": 0, "episode.most_shot": 0, "episode.dirichlet": 0, "head.copies": 0}
    return {key: value for key, value in settings.items() if key not in unchanged or unchanged[key] != value}


def chosen_in(results: Mapping[str, Any]) -> dict[str, Any]:
    """What validation chose, in a run's results or a table's cell. Format 1 had only α."""
    return results.get("chosen", {"alpha": results["alpha"]} if results.get("alpha") not in (None, []) else {})


def protocol_of(results: Mapping[str, Any]) -> str:
    """How a test's episodes are described. Format 1 had only one way and shot."""
    return results.get("protocol") or "{way}-way {shot}-shot".format(**results["config"]["episode"])
