"""The peers' side: EasyFSL, and the fastest of PyTorch's forms and ONNX Runtime."""

import copy
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import threadpoolctl
import torch
import torchvision
from torch.nn import functional as F
from torch.utils.data import DataLoader

from tools.bench import peer_heads, photos, torch_models, work
from tools.bench.work import CHECKED_STEPS, IMAGES_PER_CLASS, QUERY, SHOT, WAY, Timing, steady, timed

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LABELS = torch.arange(WAY, device=DEVICE).repeat_interleave(QUERY)
FORMS: dict[str, Callable[[Any], Any]] = {"eager": lambda function: function, "compiled": torch.compile}
if DEVICE == "cuda":
    FORMS["CUDA graphs"] = functools.partial(torch.compile, mode="reduce-overhead")
torch.manual_seed(0)
torch.backends.cudnn.benchmark = True
half_precision = functools.partial(torch.autocast, DEVICE, torch.bfloat16, enabled=DEVICE == "cuda")


def _fastest(timings: dict[str, Timing]) -> Timing:
    name = min(timings, key=lambda name: timings[name].seconds)
    note = "; ".join(f"{form} {timing.seconds:.3g} s" for form, timing in timings.items())
    return timings[name]._replace(note=note, other_forms=[timing[:2] for timing in timings.values()])


def _placed(model: torch.nn.Module, weights: Path | None = None) -> torch.nn.Module:
    if weights:
        torch.save(model.state_dict(), weights)
    return model.to(DEVICE, memory_format=torch.channels_last)


def episodes(folder: Path) -> Timing:
    features = torch.from_numpy(work.features()[0]).to(DEVICE)

    def right(rows: torch.Tensor) -> torch.Tensor:
        means, query = features[rows[..., :SHOT]].mean(2), features[rows[..., SHOT:].flatten(1)]
        return ((2 * query @ means.mT - means.square().sum(-1)[:, None]).argmax(-1) == LABELS).sum()

    def accuracy(count_right: Callable[..., Any], size: int) -> float:
        batches = _draw(10_000, work.CLASSES["test"])[1].split(size)
        return 100 * sum(map(count_right, batches)).item() / (10_000 * len(LABELS))

    forms, sizes = {name: form(right) for name, form in FORMS.items()}, (10, 50) if DEVICE == "cpu" else (1000,)
    ways = {
        f"{name} by {size}": functools.partial(accuracy, form, size) for name, form in forms.items() for size in sizes
    }
    return _fastest({name: steady(way) for name, way in ways.items()})


def episodes_easyfsl(folder: Path) -> Timing:
    from easyfsl.datasets import FeaturesDataset
    from easyfsl.methods import PrototypicalNetworks
    from easyfsl.samplers import TaskSampler
    from easyfsl.utils import evaluate

    features, labels = work.features()
    dataset = FeaturesDataset(labels.tolist(), torch.from_numpy(features), list(map(str, np.unique(labels))))
    with mock.patch("torch.utils.data.Sampler.__init__", lambda *_, **__: None):  # It passes a removed argument.
        sampler = TaskSampler(dataset, WAY, SHOT, QUERY, 10_000)
    loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn)
    seconds, accuracy = timed(lambda: evaluate(PrototypicalNetworks().to(DEVICE), loader, DEVICE, use_tqdm=False))
    return Timing(seconds, 0, [100 * accuracy])


def iterative_head(folder: Path, head: str) -> Timing:
    """On the episodes that our side drew, with no loader in between."""
    features, drawn = work.features()[0], dict(np.load(folder / "episodes.npz"))

    def accuracy(count: int) -> float:
        pairs = zip(drawn["support"][:count], drawn["query"], strict=False)
        found = np.array([peer_heads.scores(head, features[support], features[query]) for support, query in pairs])
        return 100 * float((found.argmax(-1) == drawn["labels"][:count]).mean())

    first, _ = timed(lambda: accuracy(1))  # It imports.
    with threadpoolctl.threadpool_limits(1 if head == "logistic" else None):  # More threads slow so small a fit.
        seconds, result = timed(lambda: accuracy(work.HEAD_EPISODES))
    return Timing(seconds, first, [result], "scikit-learn" if head == "logistic" else "EasyFSL")


def _draw(count: int, classes: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The classes [count, way] and rows [count, way, shot + query] of episodes."""
    chosen = torch.rand(count, classes, device=DEVICE).topk(WAY).indices
    within = torch.rand(count, WAY, IMAGES_PER_CLASS, device=DEVICE).topk(SHOT + QUERY).indices
    return chosen, chosen[..., None] * IMAGES_PER_CLASS + within


Drawn = tuple[torch.Tensor, torch.Tensor]


@torch.no_grad()
def _accuracy(
    head: Any, classify: Callable[..., Any], features: torch.Tensor, semantics: torch.Tensor, drawn: Drawn
) -> float:
    """In batches, and with each class's terms computed once."""
    terms, right = head.eval().class_terms(semantics), 0
    for classes, rows in zip(*(part.split(100) for part in drawn), strict=True):
        right += (classify(features[rows], *(term[classes] for term in terms)).argmax(-1) == LABELS).sum()
    return 100 * float(right) / (len(drawn[0]) * len(LABELS))


def _train_head(
    data: dict[str, torch.Tensor], drawn: Drawn, form: Callable[[Any], Any], epochs: int
) -> tuple[float, Any]:
    """The best validation accuracy, and the head that had it."""
    head, best = torch_models.Combined(data["train"].shape[1]).to(DEVICE), (0.0, None)
    optimizer = torch.optim.SGD(head.parameters(), 0.1, 0.9, weight_decay=5e-4, nesterov=True, fused=True)
    schedule, forward, classify = torch.optim.lr_scheduler.StepLR(optimizer, 40, 0.5), form(head), form(head.classify)
    for _ in range(epochs):
        head.train()
        for chosen, items in zip(*_draw(100, len(data["train_semantics"])), strict=True):
            logits = forward(data["train"][items][None], data["train_semantics"][chosen][None])
            optimizer.zero_grad()
            F.cross_entropy(logits[0], LABELS).backward()
            optimizer.step()
        schedule.step()
        if (accuracy := _accuracy(head, classify, data["val"], data["val_semantics"], drawn)) > best[0]:
            best = accuracy, copy.deepcopy(head)
    return best


def head_stage(folder: Path, dim: int = 64) -> Timing:
    data = {name: torch.from_numpy(array).to(DEVICE) for name, array in np.load(folder / f"head{dim}.npz").items()}

    def run(form: Callable[[Any], Any], epochs: int) -> float:
        return _train_head(data, (data["classes"], data["rows"]), form, epochs)[0]  # Our validation episodes.

    trials = {name: steady(functools.partial(run, form, 5), repeats=1) for name, form in FORMS.items()}
    name = min(trials, key=lambda name: trials[name].seconds)
    seconds, accuracy = timed(lambda: run(FORMS[name], 200))
    others = [(40 * trial.seconds, trial.compile_seconds) for other, trial in trials.items() if other != name]
    return Timing(seconds, trials[name].compile_seconds, [accuracy], f"{name}, fused SGD", others)


head_stage_640 = functools.partial(head_stage, dim=640)


def _steps(model: torch.nn.Module, form: Callable[[Any], Any], adam: bool) -> Iterator[torch.Tensor]:
    """The losses of one step after another on the same episode."""
    model, pixels = copy.deepcopy(model), torch.from_numpy(work.images(100)).to(DEVICE)
    options = {"lr": 1e-3} if adam else {"lr": 0.002, "momentum": 0.9, "nesterov": True}
    optimizer = (torch.optim.Adam if adam else torch.optim.SGD)(
        model.parameters(), weight_decay=5e-4, fused=True, **options
    )
    forward = form(model)
    while True:
        optimizer.zero_grad()
        with half_precision():
            loss = forward(pixels, LABELS)
        loss.backward()
        optimizer.step()
        yield loss.detach()


def _step_timing(model: torch.nn.Module, checked: torch.nn.Module, *, adam: bool = False, on_cpu: int = 4) -> Timing:
    count = on_cpu if DEVICE == "cpu" else 25

    def time_steps(losses: Iterator[torch.Tensor]) -> Timing:
        timing = steady(lambda: list(itertools.islice(losses, count))[-1].item(), repeats=2)  # It waits only once.
        return timing._replace(seconds=timing.seconds / count)

    timing = _fastest({name: time_steps(_steps(model, form, adam)) for name, form in FORMS.items()})
    losses = _steps(checked, FORMS["eager"], adam)
    return timing._replace(result=[next(losses).item() for _ in range(CHECKED_STEPS)])


def conv4_step(folder: Path) -> Timing:
    model = _placed(torch_models.Prototypical(torch_models.conv4(), "amax"), folder / "conv4_step.pth")
    return _step_timing(model, model)


def resnet12_step(folder: Path) -> Timing:
    model, without_dropout = (torch_models.Prototypical(torch_models.resnet12(rate), "mean") for rate in (0.1, 0))
    return _step_timing(_placed(model), _placed(without_dropout, folder / "resnet12_step.pth"), on_cpu=1)


def asl_step(folder: Path) -> Timing:
    model = _placed(torch_models.Asl(torch.from_numpy(work.attributes())), folder / "asl_step.pth")
    return _step_timing(model, model, adam=True)


def _in_onnx_runtime(
    model: torch.nn.Module, batch: torch.Tensor, folder: Path
) -> Callable[[torch.Tensor], torch.Tensor]:
    import onnxruntime

    torch.onnx.export(model, (batch,), folder / "model.onnx", input_names=["pixels"], verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    return lambda pixels: torch.from_numpy(session.run(None, {"pixels": pixels.numpy()})[0])


def _embedding_timing(model: torch.nn.Module, pixels: np.ndarray, sizes: tuple[int, ...], folder: Path) -> Timing:
    """Finds the best batch size and then the best form on a quarter of the images, and times that on all."""

    def run(function: Callable[..., Any], size: int, count: int = len(pixels) // 4) -> torch.Tensor:
        with torch.no_grad(), half_precision():
            batches = torch.from_numpy(pixels[:count]).split(size)
            return torch.cat([function(batch.to(DEVICE)).float().clone() for batch in batches])[:4].cpu()

    eager = {size: steady(functools.partial(run, model, size), repeats=1) for size in sizes}
    size = min(sizes, key=lambda size: eager[size].seconds)
    options = {"freezing": True, "triton.cudagraphs": DEVICE == "cuda"}
    forms = {"compiled": torch.compile(model, dynamic=False, options=options)}
    if DEVICE == "cpu" and next(model.parameters()).dtype == torch.float32:  # It has no bfloat16 products there.
        forms["ONNX Runtime"] = _in_onnx_runtime(model, torch.from_numpy(pixels[:size]), folder)
    trials = {"eager": eager[size]} | {
        name: steady(functools.partial(run, form, size), 1) for name, form in forms.items()
    }
    name = min(trials, key=lambda name: trials[name].seconds)
    best = steady(functools.partial(run, forms.get(name, model), size, len(pixels)), repeats=1)
    scaled = {other: trial._replace(seconds=4 * trial.seconds) for other, trial in trials.items()}
    return _fastest(scaled | {name: best._replace(compile_seconds=trials[name].compile_seconds)})


def resnet12_embed(folder: Path) -> Timing:
    backbone = _placed(torch_models.resnet12(), folder / "resnet12_embed.pth")
    model = torch.nn.Sequential(backbone, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()).eval()
    count, sizes = (400, (4, 20)) if DEVICE == "cpu" else (20_480, (256, 1024))
    return _embedding_timing(model, work.images(count), sizes, folder)


def transformer_embed(folder: Path, name: str, dtype: str) -> Timing:
    model = torch_models.Pretrained(name).to(DEVICE, getattr(torch, dtype))
    count, sizes = (work.TRANSFORMER_IMAGES, (2, 8)) if DEVICE == "cpu" else (4096, (64, 256))
    return _embedding_timing(model, work.images(count, 224), sizes, folder)


def _photo_script(folder: Path, *, exact: bool) -> photos.Command:
    dtype = "bfloat16" if DEVICE == "cuda" or (torch.cpu._is_avx512_bf16_supported() and not exact) else "float32"
    return lambda new, out, support: ["tools.bench.photo_script", dtype, folder / "fitted.pkl", new, out, support or ""]


def predict(folder: Path, size: tuple[int, int], exact: bool) -> Timing:
    return photos.time_all(folder, size, _photo_script(folder, exact=exact))


def predict_one(folder: Path) -> Timing:
    command, root = _photo_script(folder, exact=False), photos.write_photos(folder, photos.USUAL)
    photos.run_module(command(root / "support/blue", folder / "one.csv", root / "support"))
    return photos.time_one(folder, command)


def _image_folder(root: Path) -> torchvision.datasets.ImageFolder:
    return torchvision.datasets.ImageFolder(root, np.array)  # The files have their final size.


def _decoded(root: Path) -> dict[str, torch.Tensor]:
    # Under Python 3.14's own start method, each worker would import PyTorch again.
    workers = {"num_workers": len(os.sched_getaffinity(0)), "multiprocessing_context": "fork"}
    loaders = {split: DataLoader(_image_folder(root / split), 256, **workers) for split in work.CLASSES}
    return {split: torch.cat([batch for batch, _ in loader]) for split, loader in loaders.items()}


def ingest(folder: Path) -> Timing:
    seconds, splits = timed(functools.partial(_decoded, work.jpeg_dataset(folder)))
    sums = [float(pixels.numpy().sum(dtype=np.int64)) for pixels in splits.values()]
    return Timing(seconds, 0, sums, "into memory, a worker a core")


def _job(
    root: Path, backbone: Any, pool: Callable[..., Any], joint_epochs: int, optimizer_for: Callable[..., Any]
) -> float:
    """All stages after pretraining. Each image is decoded once, and embedded once for each set of weights."""
    pixels = {split: images.to(DEVICE) for split, images in _decoded(root).items()}
    vectors = (
        torch.from_numpy(np.load(root.parent / "vectors.npy")).float().to(DEVICE).split(list(work.CLASSES.values()))
    )
    data = {f"{split}_semantics": rows for split, rows in zip(work.CLASSES, vectors, strict=True)}
    size, compiled = 20 if DEVICE == "cpu" else 400, torch.compile(backbone, dynamic=False)

    @torch.no_grad()
    def embed(split: str) -> torch.Tensor:
        with half_precision():
            return torch.cat([pool(compiled.eval()(batch), (2, 3)) for batch in pixels[split].split(size)])

    data |= {split: embed(split) for split in ("train", "val")}
    validation = _draw(600, work.CLASSES["val"])
    best, head = _train_head(data, validation, FORMS["compiled"], 200)
    both = torch.nn.ModuleList([backbone, head])
    kept, optimizer = copy.deepcopy(both.state_dict()), optimizer_for(backbone, head)
    for _ in range(joint_epochs):
        both.train()
        for classes, rows in zip(*_draw(100, work.CLASSES["train"]), strict=True):
            with half_precision():
                items = pool(compiled(pixels["train"][rows.flatten()]), (2, 3)).unflatten(0, (1, WAY, -1))
            optimizer.zero_grad()
            F.cross_entropy(head(items, data["train_semantics"][classes][None])[0], LABELS).backward()
            optimizer.step()
        if (accuracy := _accuracy(head, head.classify, embed("val"), data["val_semantics"], validation)) > best:
            best, kept = accuracy, copy.deepcopy(both.state_dict())
    both.load_state_dict(kept)
    return _accuracy(head, head.classify, embed("test"), data["test_semantics"], _draw(10_000, work.CLASSES["test"]))


def _job_timing(
    folder: Path, name: str, backbone: Any, pool: Callable[..., Any], optimizer: Any, rate: float
) -> Timing:
    root, backbone = work.jpeg_dataset(folder), _placed(backbone)
    sample = torch.from_numpy(
        np.stack([image for image, _ in map(_image_folder(root / "train").__getitem__, range(0, 38_400, 1200))])
    )
    with torch.no_grad():  # Random weights need the batch norm's statistics to give features of the usual size.
        for _ in range(30):
            backbone(sample.to(DEVICE))
    torch.save(backbone.state_dict(), folder / f"{name}.pth")

    def optimizer_for(backbone: torch.nn.Module, head: torch.nn.Module) -> Any:
        return optimizer(
            [{"params": backbone.parameters(), "lr": rate / 10}, {"params": head.parameters()}], rate, fused=True
        )

    seconds, accuracy = timed(lambda: _job(root, backbone, pool, work.JOINT_EPOCHS[name], optimizer_for))
    return Timing(seconds, 0, [accuracy], "compiling included, and importing not")


def whole_job(folder: Path) -> Timing:
    return _job_timing(folder, "whole_job", torch_models.conv4(), torch.amax, torch.optim.Adam, 1e-3)


def resnet12_job(folder: Path) -> Timing:
    sgd = functools.partial(torch.optim.SGD, momentum=0.9, weight_decay=5e-4, nesterov=True)
    return _job_timing(folder, "resnet12_job", torch_models.resnet12(), torch.mean, sgd, 0.02)
