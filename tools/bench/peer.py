"""The peers' side: EasyFSL, and PyTorch in the fastest of the forms that each row lists."""

import copy
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import torchvision
from torch.nn import functional as F
from torch.utils.data import DataLoader

from tools.bench import torch_models, work
from tools.bench.work import CHECKED_STEPS, IMAGES_PER_CLASS, QUERY, SHOT, WAY, Timing, steady, timed

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LABELS = torch.arange(WAY, device=DEVICE).repeat_interleave(QUERY)
FORMS: dict[str, Callable[[Any], Any]] = {"eager": lambda function: function, "compiled": torch.compile}
torch.manual_seed(0)
torch.backends.cudnn.benchmark = True
half_precision = functools.partial(torch.autocast, DEVICE, torch.bfloat16, enabled=DEVICE == "cuda")


def _fastest(timings: dict[str, Timing]) -> Timing:
    name = min(timings, key=lambda name: timings[name].seconds)
    return timings[name]._replace(note="; ".join(f"{form} {timing.seconds:.3g} s" for form, timing in timings.items()))


def _placed(model: torch.nn.Module, weights: Path | None = None) -> torch.nn.Module:
    if weights:
        torch.save(model.state_dict(), weights)
    return model.to(DEVICE, memory_format=torch.channels_last)


def episodes(folder: Path) -> Timing:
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


def _draw(count: int, classes: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The classes [count, way] and rows [count, way, shot + query] of episodes."""
    chosen = torch.rand(count, classes, device=DEVICE).topk(WAY).indices
    within = torch.rand(count, WAY, IMAGES_PER_CLASS, device=DEVICE).topk(SHOT + QUERY).indices
    return chosen, chosen[..., None] * IMAGES_PER_CLASS + within


def head_stage(folder: Path, dim: int = 64) -> Timing:
    data = {name: torch.from_numpy(array).to(DEVICE) for name, array in np.load(folder / f"head{dim}.npz").items()}
    classes, rows = data["classes"], data["rows"]  # The same validation episodes as ours.

    def run(form: Callable[[Any], Any], epochs: int) -> float:
        head, best = torch_models.Combined(dim).to(DEVICE), 0.0
        optimizer = torch.optim.SGD(head.parameters(), 0.1, 0.9, weight_decay=5e-4, nesterov=True, fused=True)
        schedule, forward = torch.optim.lr_scheduler.StepLR(optimizer, 40, 0.5), form(head)
        for _ in range(epochs):
            head.train()
            for chosen, items in zip(*_draw(100, len(data["train_semantics"])), strict=True):
                logits = forward(data["train"][items][None], data["train_semantics"][chosen][None])
                optimizer.zero_grad()
                F.cross_entropy(logits[0], LABELS).backward()
                optimizer.step()
            schedule.step()
            head.eval()
            with torch.no_grad():
                batches = zip(rows.split(100), classes.split(100), strict=True)
                logits = torch.cat(
                    [forward(data["val"][items], data["val_semantics"][chosen]) for items, chosen in batches]
                )
            best = max(best, 100 * (logits.argmax(-1) == LABELS).float().mean().item())
        return best

    trials = {name: steady(functools.partial(run, form, 5), repeats=1) for name, form in FORMS.items()}
    name = min(trials, key=lambda name: trials[name].seconds)
    seconds, accuracy = timed(lambda: run(FORMS[name], 200))
    return Timing(seconds, trials[name].compile_seconds, [accuracy], f"{name}, fused SGD, validation in batches")


head_stage_640 = functools.partial(head_stage, dim=640)


def _steps(model: torch.nn.Module, form: Callable[[Any], Any], adam: bool) -> Iterator[float]:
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
        yield loss.item()


def _step_timing(model: torch.nn.Module, checked: torch.nn.Module, *, adam: bool = False, repeats: int = 10) -> Timing:
    timing = _fastest({name: steady(_steps(model, form, adam).__next__, repeats) for name, form in FORMS.items()})
    losses = _steps(checked, FORMS["eager"], adam)
    return timing._replace(result=[next(losses) for _ in range(CHECKED_STEPS)])


def conv4_step(folder: Path) -> Timing:
    model = _placed(torch_models.Prototypical(torch_models.conv4(), "amax"), folder / "conv4_step.pth")
    return _step_timing(model, model)


def resnet12_step(folder: Path) -> Timing:
    model, without_dropout = (torch_models.Prototypical(torch_models.resnet12(rate), "mean") for rate in (0.1, 0))
    return _step_timing(_placed(model), _placed(without_dropout, folder / "resnet12_step.pth"), repeats=2)


def asl_step(folder: Path) -> Timing:
    model = _placed(torch_models.Asl(torch.from_numpy(work.attributes())), folder / "asl_step.pth")
    return _step_timing(model, model, adam=True)


def _embedding_timing(
    embed: Callable[[torch.Tensor], torch.Tensor], pixels: np.ndarray, sizes: tuple[int, ...]
) -> Timing:
    """Tries each form and batch size on a quarter of the images, and times the best on all."""

    def run(function: Callable[..., Any], size: int, count: int) -> torch.Tensor:
        with torch.no_grad(), half_precision():
            batches = torch.from_numpy(pixels[:count]).split(size)
            return torch.cat([function(batch.to(DEVICE)).float().cpu() for batch in batches])[:4]

    forms = {"eager": embed, "compiled": torch.compile(embed, dynamic=False, options={"freezing": True})}
    ways = {f"{name} by {size}": functools.partial(run, form, size) for name, form in forms.items() for size in sizes}
    trials = {name: steady(functools.partial(way, len(pixels) // 4), repeats=1) for name, way in ways.items()}
    name = min(trials, key=lambda name: trials[name].seconds)
    timing = steady(functools.partial(ways[name], len(pixels)), repeats=2)
    return timing._replace(compile_seconds=trials[name].compile_seconds, note=name)


def resnet12_embed(folder: Path) -> Timing:
    model = _placed(torch_models.resnet12(), folder / "resnet12_embed.pth").eval()
    count, sizes = (400, (4, 20)) if DEVICE == "cpu" else (20_480, (256, 1024))
    return _embedding_timing(lambda pixels: model(pixels).mean((2, 3)), work.images(count), sizes)


def dinov2_embed(folder: Path) -> Timing:
    import transformers

    model, reference = (
        transformers.AutoModel.from_pretrained("facebook/dinov2-small").to(DEVICE),
        _placed(torch_models.conv4()),
    )

    def embed(pixels: torch.Tensor) -> torch.Tensor:
        return model((pixels.permute(0, 3, 1, 2) - reference.mean) / reference.std).pooler_output

    count, sizes = (96, (2, 8)) if DEVICE == "cpu" else (4096, (64, 256))
    return _embedding_timing(embed, work.images(count, 224), sizes)


def _image_folder(root: Path) -> torchvision.datasets.ImageFolder:
    return torchvision.datasets.ImageFolder(root, np.array)  # The files have their final size.


def ingest(folder: Path) -> Timing:
    root = work.jpeg_dataset(folder)

    def load(workers: int) -> list[torch.Tensor]:
        loaders = (DataLoader(_image_folder(root / split), 256, num_workers=workers) for split in work.CLASSES)
        return [torch.cat([batch for batch, _ in loader]) for loader in loaders]

    seconds, splits = timed(lambda: load(len(os.sched_getaffinity(0))))
    return Timing(
        seconds, 0, [float(split.numpy().sum(dtype=np.int64)) for split in splits], "into memory, a worker a core"
    )


def _job_timing(folder: Path, backbone: torch.nn.Module, pool: Callable[..., Any], joint_epochs: int) -> Timing:
    """Every episode is decoded and embedded anew, as in the authors' code. Too long to run whole."""
    dataset, sample = _image_folder(work.jpeg_dataset(folder) / "train"), 30
    with torch.no_grad():
        first = pool(backbone.eval()(torch.from_numpy(dataset[0][0][None]).to(DEVICE)), (2, 3))
    head = torch_models.Combined(first.shape[1]).to(DEVICE)
    semantics = torch.from_numpy(np.load(folder / "vectors.npy")).float().to(DEVICE)
    optimizer = torch.optim.SGD([*backbone.parameters(), *head.parameters()], 1e-3, 0.9)

    def seconds_per_episode(stage: str) -> float:
        classes, rows = _draw(sample + 1, work.CLASSES["train"])
        loader = DataLoader(dataset, batch_sampler=rows.flatten(1).tolist(), num_workers=len(os.sched_getaffinity(0)))
        batches = zip(loader, classes, strict=True)

        def episode() -> float:
            (pixels, _), chosen = next(batches)
            with torch.set_grad_enabled(stage == "joint"), half_precision():
                items = pool(backbone.train(stage == "joint")(pixels.to(DEVICE)), (2, 3)).unflatten(0, (1, WAY, -1))
            with torch.set_grad_enabled(stage != "test"):
                loss = F.cross_entropy(head.train(stage != "test")(items, semantics[chosen][None])[0], LABELS)
            if stage != "test":
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            return loss.item()

        return steady(episode, sample).seconds

    counts = {"head": 20_000, "joint": 100 * joint_epochs, "test": (200 + joint_epochs) * 600 + 10_000}
    seconds = sum(count * seconds_per_episode(stage) for stage, count in counts.items())
    return Timing(seconds, 0, first.ravel().tolist(), f"estimated from {sample} episodes of each kind")


def whole_job(folder: Path) -> Timing:
    return _job_timing(folder, _placed(torch_models.conv4(), folder / "whole_job.pth"), torch.amax, joint_epochs=1)


def resnet12_job(folder: Path) -> Timing:
    backbone = _placed(torch_models.resnet12(), folder / "resnet12_job.pth")
    return _job_timing(folder, backbone, torch.mean, joint_epochs=200)
