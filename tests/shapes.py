"""Checks the jaxtyping annotations of the array code whenever a test calls it."""

import functools
import inspect
import sys
import types
import typing

import jax
import jaxtyping
import numpy as np

IS_ON = sys.version_info < (3, 15)  # jaxtyping 0.3.11's import hook fails from there.
CHECKED = [
    "fsljax.models",
    "fsljax.evaluation",
    "fsljax.training",
    "fsljax.semantics.knowledge",
    *(f"fsljax.data.{name}" for name in ("augment", "episodes", "feeds", "noise", "sampling")),
]


def install():
    """Before fsljax is imported. JAX's functions take NumPy's arrays too, so here `Array` means either."""
    jaxtyping.Array = jax.Array | np.ndarray
    if IS_ON:
        jaxtyping.install_import_hook(CHECKED, "tests.shapes.checked")


def fits(value, annotation):
    """Only arrays are judged, alone or as the fields of a named tuple."""
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        shaped = [option for option in typing.get_args(annotation) if is_shaped(option)]
        return not (shaped and is_array(value)) or any(isinstance(value, option) for option in shaped)
    if isinstance(annotation, type) and hasattr(annotation, "_fields") and isinstance(value, annotation):
        with jaxtyping.jaxtyped("context"):  # Its fields must agree with each other, and not with the function's.
            return all(fits(getattr(value, name), field) for name, field in annotation.__annotations__.items())
    return not (is_shaped(annotation) and is_array(value)) or isinstance(value, annotation)


def is_shaped(annotation):
    return isinstance(annotation, type) and issubclass(annotation, jaxtyping.AbstractArray)


def is_array(value):
    return isinstance(value, jax.Array | np.ndarray)


def fail(function, name, value):
    raise TypeError(f"{function.__qualname__}: {name} has {jax.tree.map(np.shape, value)}")


def checked(function):
    if not inspect.isfunction(function):
        return function
    signature = inspect.signature(function)

    @functools.wraps(function)
    def check(*arguments, **named):
        for name, value in signature.bind(*arguments, **named).arguments.items():
            if not fits(value, type(value) if name == "self" else signature.parameters[name].annotation):
                fail(function, name, value)
        result = function(*arguments, **named)
        if not fits(result, signature.return_annotation):
            fail(function, "the result", result)
        return result

    return check
