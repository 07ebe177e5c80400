"""What keeps a run of an earlier format as it was, though the defaults have moved on."""

from collections.abc import Iterable, Mapping
from typing import Any

from ml_collections import ConfigDict

# Settings that format 1 lacked, and whose default is not what it did.
IN_FORMAT_1: dict[str, Any] = {
    "data.crop_source": 1.5,
    "semantics.literal": True,
    "head.mixing_share": 1.0,
    "head.attention_share": 1.0,
    "joint.continue_ramp": False,
}
NEW_DEFAULTS = tuple(IN_FORMAT_1)


def settings_to_keep(
    config: ConfigDict, defaults: ConfigDict, stored: ConfigDict, overridden: Iterable[str]
) -> Mapping[str, Any]:
    """The settings of a format 1 run that `config` would change only because its defaults are newer."""
    unasked = [key for key in NEW_DEFAULTS if config[key] == defaults[key]]
    alphas, earlier = config.model.alpha, stored.model.alpha
    if isinstance(alphas, tuple) and earlier == alphas[0]:  # The recipes had that one, and now choose among several.
        unasked.append("model.alpha")
    return {key: stored[key] for key in unasked if key not in overridden and stored[key] != config[key]}
