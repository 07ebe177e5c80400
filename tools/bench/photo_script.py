"""What a user would write in place of `fsljax predict`: transformers for the features, and scikit-learn.

    python -m tools.bench.photo_script DTYPE CLASSIFIER NEW OUT [SUPPORT]

With SUPPORT it fits and saves the classifier, and without it loads it. It is given every advantage that needs no
expert: each photo is decoded and resized once for both models, by a worker a core, and no text tower is loaded.
"""

import csv
import os
import sys
from pathlib import Path

import joblib
import numpy as np
import torch
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import normalize
from torch.utils.data import DataLoader

from tools.bench.torch_models import PRETRAINED, Pretrained


def read(paths: list[Path]) -> torch.Tensor:
    images = (ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths)
    return torch.from_numpy(np.stack([image.resize((224, 224), Image.Resampling.BICUBIC) for image in images]))


def main(dtype: str, classifier: str, new: str, out: str, support: str = "") -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    models = [Pretrained(name).to(device, getattr(torch, dtype)) for name in PRETRAINED]

    @torch.inference_mode()
    def embed(paths: list[Path]) -> np.ndarray:
        workers = min(len(os.sched_getaffinity(0)), len(paths) // 8)
        batches = DataLoader(paths, 8, num_workers=workers, collate_fn=read)
        return (
            torch.cat([torch.hstack([normalize(model(batch.to(device))) for model in models]) for batch in batches])
            .cpu()
            .numpy()
        )

    if support:
        labelled = sorted(Path(support).glob("*/*"))
        joblib.dump(LogisticRegression(C=100).fit(embed(labelled), [path.parent.name for path in labelled]), classifier)
    paths = sorted(Path(new).rglob("*.jpg"))
    with Path(out).open("w", newline="") as file:
        csv.writer(file).writerows(
            [("path", "label"), *zip(paths, joblib.load(classifier).predict(embed(paths)), strict=True)]
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
