"""Times ResNet-12 as shipped and under each change in tools/bench/candidates.py, for an accelerator.

    python -m tools.tune --json tuning.json [--only channels_8 steps_100] [--rehearse]

The works are a joint step, a pretraining step and an embedded image, on synthetic images. Each candidate runs in a
process of its own, and must compute what the shipped code does. The file also lists the shipped code's longest
kernels. `--rehearse` runs the accelerator's code at a tiny size, which checks the tool on a CPU and measures nothing.
Only `tfdata_feed` needs the `tf` extra.
"""

import argparse
import collections
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

from fsljax import load_config
from fsljax.base import devices
from fsljax.evaluation.embedding import embed_batches
from fsljax.models.variables import Variables, backbone_of
from fsljax.runs import stages
from fsljax.runs.initial import fresh_variables
from fsljax.runs.inputs import Inputs
from tools.bench.candidates import CANDIDATES
from tools.bench.stepping import first_epoch
from tools.bench.work import BFLOAT16_TOLERANCE, difference, images, steady

GFLOP = {"joint": 100 * 21.1, "pretrain": 128 * 21.1, "embed": 7.04}
TINY = {"data.image_size": 16, "model.widths": (4, 4, 4), "episode.query": 1, "pretrain.batch_size": 8}
_STEPS = 100


def _work(name: str, inputs: Inputs, variables: Variables, count: int) -> tuple[Callable[[], Any], int]:
    """A function to time, and the steps or images that it does."""
    if name == "joint":
        return first_epoch(stages.joint_stage(inputs, variables), variables), _STEPS
    if name == "pretrain":
        return first_epoch(*stages.pretraining_stage(inputs, variables)), _STEPS
    pixels, placed = images(count, inputs.config.data.image_size), devices.replicate(backbone_of(variables))
    return lambda: np.concatenate(list(embed_batches(inputs.model, placed, pixels)))[:4], count


def _longest_kernels(work: Callable[[], Any]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            work()
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    seconds: collections.Counter[str] = collections.Counter()
    for plane in profile.planes:
        if plane.name.startswith("/host:CPU" if devices.on_cpu() else "/device:"):
            for event in (event for line in plane.lines for event in line.events):
                seconds[event.name] += event.duration_ns / 1e9
    return dict(seconds.most_common(40))


def measure(name: str, *, rehearse: bool) -> dict[str, dict[str, Any]]:
    candidate, found = CANDIDATES[name], {}
    # Slow rates keep rounding differences from growing over the steps.
    rates = dict.fromkeys(("pretrain.learning_rate", "joint.learning_rate", "joint.backbone_learning_rate"), 1e-4)
    settings = {"data.root": "demo", "pretrain.steps_per_epoch": _STEPS, **rates, **(TINY if rehearse else {})}
    inputs = Inputs(load_config("mini_5shot", settings | candidate.settings))
    variables, patches = fresh_variables(inputs), dict(candidate.patches)
    if rehearse:
        patches["jax.lax.platform_dependent"] = lambda *arguments, cpu, default: default(*arguments)
    with contextlib.ExitStack() as patched:
        for target, replacement in patches.items():
            patched.enter_context(mock.patch(target, replacement))
        for work_name in candidate.works:
            work, count = _work(work_name, inputs, variables, 64 if rehearse else 8192)
            timing = steady(work)
            found[work_name] = timing._replace(seconds=timing.seconds / count, note=devices.describe())._asdict()
            if name == "shipped":
                found[work_name]["kernels"] = _longest_kernels(work)
    return found


def _in_a_process(name: str, *, rehearse: bool) -> dict[str, dict[str, Any]] | None:
    flags = f"{os.environ.get('XLA_FLAGS', '')} {CANDIDATES[name].xla_flags}".strip()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "timings.json"
        command = [sys.executable, "-m", "tools.tune", "--measure", name, "--json", out, *["--rehearse"] * rehearse]
        ended = subprocess.run(command, cwd=Path(__file__).parent.parent, env={**os.environ, "XLA_FLAGS": flags})
        return None if ended.returncode else json.loads(out.read_text())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=CANDIDATES, default=list(CANDIDATES))
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        options.json.write_text(json.dumps(measure(options.measure, rehearse=options.rehearse)))
        return 0

    results: dict[str, Any] = {}
    for name in dict.fromkeys(["shipped", *options.only]):
        results[name] = timings = _in_a_process(name, rehearse=options.rehearse)
        if not results["shipped"]:
            return 1
        if timings is None:
            print(f"{name:<22} FAILED", flush=True)
        for work, timing in (timings or {}).items():
            shipped = results["shipped"][work]
            timing["speed_up"] = shipped["seconds"] / timing["seconds"]
            timing["agrees"] = difference(timing["result"], shipped["result"]) <= BFLOAT16_TOLERANCE
            rate = "" if options.rehearse else f"{GFLOP[work] / timing['seconds'] / 1000:7.1f} TFLOP/s"
            verdict = "" if timing["agrees"] else "  RESULTS DIFFER"
            print(f"{name:<22} {work:<8} {1000 * timing['seconds']:8.3f} ms {rate} {timing['speed_up']:5.2f}×{verdict}")
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    return int(
        not all(timings and all(timing["agrees"] for timing in timings.values()) for timings in results.values())
    )


if __name__ == "__main__":
    sys.exit(main())
