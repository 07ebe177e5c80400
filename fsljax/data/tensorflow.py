"""TensorFlow is an extra: it feeds data, and never touches an accelerator."""

import importlib.util
import os
from types import ModuleType

from fsljax.base.errors import missing_extra


def require_tensorflow(feature: str) -> None:
    if not importlib.util.find_spec("tensorflow"):
        raise missing_extra(feature, "tf")


def import_tensorflow(feature: str) -> ModuleType:
    require_tensorflow(feature)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    import tensorflow as tf

    for kind in ("GPU", "TPU"):
        if tf.config.get_visible_devices(kind):
            tf.config.set_visible_devices([], kind)
    return tf
