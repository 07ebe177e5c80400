"""Writes both of PyTorch's checkpoint formats without PyTorch. test_peers.py reads real ones."""

import argparse
import collections
import io
import pickle
import struct
import sys
import types
import zipfile
from unittest import mock

import numpy as np

torch, utils = types.ModuleType("torch"), types.ModuleType("torch._utils")
torch.FloatStorage = type("FloatStorage", (), {"__module__": "torch"})
utils._rebuild_tensor_v2 = type("_rebuild_tensor_v2", (), {"__module__": "torch._utils"})
SETTINGS = argparse.Namespace(lr=0.1, schedule=[350, 400])  # FEAT's and AGAM's checkpoints hold theirs.


class Tensor:
    def __init__(self, key, values, offset=0, shape=None, strides=None):
        self.key, self.values = key, np.asarray(values, np.float32, order="C")
        self.view = offset, shape or self.values.shape, strides or tuple(step // 4 for step in self.values.strides)

    def __reduce__(self):
        storage = ("storage", torch.FloatStorage, self.key, "cpu", self.values.size)
        return utils._rebuild_tensor_v2, (storage, *self.view, False, collections.OrderedDict())


class Pickler(pickle.Pickler):
    def persistent_id(self, value):
        return list(value) if isinstance(value, tuple) and value[:1] == ("storage",) else None


def write_pth(path, arrays, legacy=False, **view):
    tensors = {name: Tensor(str(index), values, **view) for index, (name, values) in enumerate(arrays.items())}
    index = io.BytesIO()
    with mock.patch.dict(sys.modules, {"torch": torch, "torch._utils": utils}):
        Pickler(index, protocol=2).dump({"params": collections.OrderedDict(tensors), "epoch": 3, "args": SETTINGS})
    if legacy:
        header = [pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {})]
        keys = pickle.dumps([tensor.key for tensor in tensors.values()], 2)
        data = [struct.pack("<Q", tensor.values.size) + tensor.values.tobytes() for tensor in tensors.values()]
        path.write_bytes(b"".join([*header, index.getvalue(), keys, *data]))
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("archive/data.pkl", index.getvalue())
            for tensor in tensors.values():
                archive.writestr(f"archive/data/{tensor.key}", tensor.values.tobytes())
    return path
