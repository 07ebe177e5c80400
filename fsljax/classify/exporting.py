"""A classifier as an ONNX model, through jax2onnx."""

import importlib.util
import json
from typing import Any
from unittest import mock

import jax
import jax.extend
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from PIL import Image

from fsljax.base.errors import InputError, missing_extra
from fsljax.classify.classifier import Classifier
from fsljax.config.building import build_model
from fsljax.config.loading import resolve, with_overrides
from fsljax.data.images import Resize

SIGNATURE = b"\x06fsljax"  # The producer's name, as it starts the file.
_OPSET = 21


def to_onnx(classifier: Classifier) -> bytes:
    if not importlib.util.find_spec("jax2onnx"):
        raise missing_extra("export", "onnx")
    rule, encoder = classifier.rule, classifier.encoder
    if encoder.takes_features:
        raise InputError("this classifier was made from features, and an ONNX model takes pixels: fit it on images")
    model = build_model(resolve(with_overrides(encoder.config, {"model.precision": "float32"})))
    shape = (encoder.resize.size, encoder.resize.size, 3)

    def judge(image: Array) -> tuple[Float[Array, " way"], Bool[Array, ""]]:
        features: Any = model.apply(encoder.variables, image[None].astype(jnp.float32), method="embed")
        logits = rule.unchecked_logits(features)
        return jax.nn.softmax(logits[0] / rule.decisions.temperature), rule.are_foreign(features, logits)[0]

    # Traced here, so that the converter meets only JAX's primitives, and XLA's convolution in place of our CPU one.
    with mock.patch("jax.lax.platform_dependent", lambda *given, default, **_: default(*given)), jax.disable_jit():
        traced = jax.extend.core.jaxpr_as_fun(jax.make_jaxpr(judge)(jax.ShapeDtypeStruct(shape, jnp.uint8)))
    batch = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("images"), *shape), jnp.uint8)

    import jax2onnx

    names = {"input_names": ["pixels"], "output_names": ["probabilities", "is_foreign"]}
    exported = jax2onnx.to_onnx(jax.vmap(traced), [batch], model_name="classifier", opset=_OPSET, **names)
    exported.producer_name = "fsljax"
    for key, value in {"classes": classifier.classes, "preprocessing": _preprocessing(encoder.resize)}.items():
        exported.metadata_props.add(key=key, value=json.dumps(value))
    return exported.SerializeToString()


def _preprocessing(resize: Resize) -> dict[str, Any]:
    method = resize.method
    return {
        "pixels": "uint8 RGB [images, size, size, 3], upright, not normalised",
        "size": resize.size,
        "resize": "both sides" if method.squeezes else "shorter side",
        "resize_to": round(resize.size * method.margin),
        "filter": Image.Resampling(method.resample).name.lower(),
        "then": "cut out the centre" if method.margin != 1 or not method.squeezes else "nothing",
        "unless": "the image has the size already" if method.keeps_exact else "",
    }
