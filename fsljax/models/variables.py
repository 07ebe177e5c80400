"""A model's variables as nested Flax collections, or flat by names such as params/backbone/block_0/conv/kernel."""

from collections.abc import Mapping
from typing import Any

from flax import traverse_util

Variables = dict[str, Any]  # Flax collections: params, batch_stats, constants and fitted.


def flat(variables: Variables) -> dict[str, Any]:
    return traverse_util.flatten_dict(variables, sep="/")


def nested(weights: Mapping[str, Any]) -> Variables:
    return traverse_util.unflatten_dict(dict(weights), sep="/")


def merged(variables: Variables, newer: Variables) -> Variables:
    return nested(flat(variables) | flat(newer))


def part_of(name: str) -> str:
    """`backbone`, `head` or an attention module."""
    return name.split("/")[1] if "/" in name else name


def backbone_of(variables: Variables) -> Variables:
    return {kind: {"backbone": parts["backbone"]} for kind, parts in variables.items() if "backbone" in parts}


def without_backbone(variables: Variables) -> Variables:
    return nested({name: value for name, value in flat(variables).items() if part_of(name) != "backbone"})


def backbone_size(variables: Variables) -> int:
    return sum(values.size for values in flat(backbone_of(variables)).values())


def is_large(variables: Variables) -> bool:
    """Whether the backbone is of ResNet-12's kind, and not of Conv-4's."""
    return backbone_size(variables) > 1_000_000
