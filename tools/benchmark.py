"""Times fsljax and its peers on the same work, in turn, and checks that their results agree.

    pip install '.[bench]'
    python tools/benchmark.py --json benchmark.json [--only conv4_step ingest] [--data MINIIMAGENET]

Each side of each row runs in a process of its own, and ours with empty caches. It uses a GPU if there is one.
"""

import argparse
import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tools.bench import photos, work  # noqa: E402


class Row(NamedTuple):
    tolerance: float  # On a CPU, as a share of the largest value of the result.
    gflop: float = 0  # Of the plain convolutions or matrix products, on a CPU's amount of work.
    ours_first: bool = False  # The first side writes the weights or features that both use.
    times: int = 1  # How often its work is done for the ratio that includes compiling.
    call: tuple[Any, ...] = ()  # Each side's function and its arguments, if that is not named after the row.


def _embedding(name: str, gflop: float) -> dict[str, Row]:
    total = work.TRANSFORMER_IMAGES * gflop
    return {
        f"{name}_embed": Row(1e-3, total, call=("transformer_embed", name, "float32")),
        f"{name}_bfloat16": Row(work.BFLOAT16_TOLERANCE, total, call=("transformer_embed", name, "bfloat16")),
    }


ROWS = {
    # Rows that draw their own episodes agree only in the mean.
    "episodes": Row(0.005),
    "episodes_easyfsl": Row(0.005),
    **{
        head: Row(1e-3, ours_first=True, call=("iterative_head", head))
        for head in ("logistic", "finetune", "laplacianshot", "tim", "ptmap")
    },
    "head_stage": Row(0.02, ours_first=True),
    "head_stage_640": Row(0.02, ours_first=True),
    "conv4_step": Row(1e-3, 56, times=100),
    "resnet12_step": Row(1e-3, 2110, times=100),
    "asl_step": Row(1e-2, 56, times=100),  # Adam turns the rounding error of a zero gradient into a full step.
    "resnet12_embed": Row(1e-3, 400 * 7.04),
    **_embedding("dinov2", 12.2),
    **_embedding("siglip", 35.4),
    "ingest": Row(0),
    "whole_job": Row(0.03),
    "resnet12_job": Row(0.03),
    "predict": Row(0.03, call=("predict", photos.USUAL, False)),
    "predict_exact": Row(0.03, call=("predict", photos.USUAL, True)),
    "predict_12mp": Row(0.03, call=("predict", photos.LARGE, False)),
    "predict_one": Row(0),
}
ONLY_ON_REQUEST = ("resnet12_job",)  # It takes minutes on a GPU, and hours on two cores.


def run_side(side: str, name: str, folder: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=folder) as cache:
        out, caches = Path(cache) / "timing.json", {"FSLJAX_CACHE": cache, "JAX_ENABLE_COMPILATION_CACHE": "false"}
        command = [sys.executable, "-m", "tools.benchmark", "--side", side, name, str(folder), "--json", str(out)]
        subprocess.run(command, cwd=ROOT, env={**os.environ, **caches}, check=True)
        return json.loads(out.read_text())


def be_side(side: str, name: str, folder: str) -> dict[str, Any]:
    function, *arguments = (name in ROWS and ROWS[name].call) or (name,)
    timing = getattr(importlib.import_module(f"tools.bench.{side}"), function)(Path(folder), *arguments)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return {**timing._asdict(), "peak_mib": peak // 1024}


def compare(name: str, folder: Path, peak: dict[str, Any]) -> dict[str, Any]:
    row, on_cpu = ROWS[name], peak["note"].endswith("cpu")
    sides = {side: run_side(side, name, folder) for side in (("ours", "peer") if row.ours_first else ("peer", "ours"))}
    ours, peer = sides["ours"], sides["peer"]

    def from_cold(timing: dict[str, Any]) -> float:
        forms = [(timing["seconds"], timing["compile_seconds"]), *timing["other_forms"]]
        return min(row.times * seconds + compiling for seconds, compiling in forms)

    difference = work.difference(ours["result"], peer["result"])
    tolerance = row.tolerance if on_cpu or not row.tolerance else work.BFLOAT16_TOLERANCE
    found = {
        "name": name,
        "ours_s": ours["seconds"],
        "peer_s": peer["seconds"],
        "ratio": peer["seconds"] / ours["seconds"],
        "ratio_with_compiling": from_cold(peer) / from_cold(ours),
    }
    found |= {"agree": bool(difference <= tolerance), "difference": difference}
    for side, timing in sides.items():
        found |= {f"{side}_{key}": timing[key] for key in ("compile_seconds", "peak_mib", "note")}
        found[f"{side}_result"] = timing["result"][:3]
        if row.gflop and (on_cpu or name.endswith("step")):
            found[f"{side}_share_of_peak"] = row.gflop * peak["seconds"] / timing["seconds"]
    return found | {"device": peak["note"], "matmul_peak_gflops": 1 / peak["seconds"]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument(
        "--only", nargs="+", choices=ROWS, default=[name for name in ROWS if name not in ONLY_ON_REQUEST]
    )
    parser.add_argument(
        "--data", type=Path, help="miniImageNet as split folders of 84-pixel files (default: generated)"
    )
    parser.add_argument("--side", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        options.json.write_text(json.dumps(be_side(*options.side)))
        return 0

    results = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if options.data:
            (folder / "jpegs").symlink_to(options.data.resolve())
        peak = run_side("ours", "matmul_peak", folder)
        for name in options.only:
            results.append(row := compare(name, folder, peak))
            verdict = "" if row["agree"] else f"  RESULTS DIFFER by {row['difference']:.1e}"
            ratios = f"{row['ratio']:6.2f}×, with compiling {row['ratio_with_compiling']:5.2f}×"
            print(f"{name:<16} ours {row['ours_s']:9.3f} s  peer {row['peer_s']:9.3f} s  {ratios}{verdict}", flush=True)
            options.json.write_text(json.dumps(results, indent=1) + "\n")
    return int(not all(row["agree"] for row in results))


if __name__ == "__main__":
    sys.exit(main())
