"""Kills, signals, damaged checkpoints, full disks and several hosts."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import time

import pytest

from fsljax import InputError, run_experiment
from fsljax.training import loop
from fsljax.training.checkpoints import restore_checkpoint
from fsljax.training.signals import Stopped
from tests.helpers import TINY, UNTRAINED, assert_same_weights, flags, run_fsljax, start_fsljax, tiny_config

ALWAYS_SAVING = {"checkpoint_seconds": 0}
LONGER = {"pretrain.epochs": 8, "head.epochs": 8, "joint.epochs": 8, "data.images_per_class": 0}


def command(workdir, overrides):
    return ["--config=demo", f"--workdir={workdir}", *flags(TINY | overrides)]


def measured(workdir):
    results = json.loads((workdir / "results.json").read_text())
    return results["test"], results["val"], results["stages"]


def stop_in(monkeypatch, workdir, stage, epoch, number=signal.SIGTERM, overrides=None):
    """Sends this process a signal while that epoch is validated."""
    validate = loop._Loop._validate

    def signalling(self, at):
        validate(self, at)
        if (self.stage.name, at) == (stage, epoch):
            os.kill(os.getpid(), number)

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(loop._Loop, "_validate", signalling)
        run_experiment(tiny_config(overrides), workdir)


def wait_for(workdir, pattern, process):
    deadline = time.monotonic() + 300
    while not any(workdir.glob(pattern)):
        assert process.poll() is None and time.monotonic() < deadline, process.communicate(timeout=1)
        time.sleep(0.01)


def kill(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate()


def test_signals_save_first_and_the_run_resumes_bit_for_bit(tmp_path, tiny_run, monkeypatch, messages):
    for stage, epoch, number in [
        ("pretrain", 0, signal.SIGTERM),
        ("head", 1, signal.SIGINT),
        ("joint", 0, signal.SIGTERM),
    ]:
        stop_in(monkeypatch, tmp_path, stage, epoch, number)
    run_experiment(tiny_config(), tmp_path)
    assert sum("resuming at step" in line for line in messages) == 3
    assert_same_weights(tmp_path / "joint", tiny_run / "joint")
    assert measured(tmp_path) == measured(tiny_run)


def test_a_run_resumes_on_another_number_of_devices(tmp_path, tiny_run, monkeypatch):
    stop_in(monkeypatch, tmp_path, "head", 0)
    status, errors = run_fsljax(*command(tmp_path, {}), env={"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"})
    assert status == 0 and "resuming at step" in errors, errors
    assert_same_weights(tmp_path / "joint", tiny_run / "joint", tolerance=1e-4)


@pytest.mark.parametrize("part", ["arrays/**/d/*", "record.json"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, tiny_run, monkeypatch, messages, part):
    stop_in(monkeypatch, tmp_path, "head", 0, overrides=ALWAYS_SAVING)
    _, newer = sorted(tmp_path.glob("head/checkpoints/*"))
    for path in newer.glob(part):
        os.truncate(path, path.stat().st_size // 2)
    run_experiment(tiny_config(), tmp_path)
    assert f"Warning: the checkpoint {newer} is damaged." in messages and "head: resuming at step 6" in messages
    assert_same_weights(tmp_path / "joint", tiny_run / "joint")


def test_divergence_stops_the_run_and_keeps_the_last_good_state(tmp_path, monkeypatch):
    saved, save = [], loop.save_checkpoint
    monkeypatch.setattr(
        loop, "save_checkpoint", lambda folder, step, tree: (saved.append(tree), save(folder, step, tree))
    )
    exploding = {"head.epochs": 50, "head.steps_per_epoch": 1, "head.learning_rate": 1e3, "head.clip_norm": 0}
    with pytest.raises(InputError, match=r"diverged to NaN after step [1-9].*lower head\.learning_rate"):
        run_experiment(tiny_config(UNTRAINED | exploding), tmp_path)
    kept = restore_checkpoint(tmp_path / "head" / "checkpoints", saved[0])
    assert abs(kept.state.variables["params"]["head"]["prior"]["output"]["kernel"]).max() < float("inf")
    assert not (tmp_path / "weights.safetensors").exists()


@pytest.mark.parametrize("during", ["ingestion", "saving"])
def test_a_full_disk_is_one_clear_line_and_loses_nothing(tmp_path, tiny_run, monkeypatch, during):
    """A limit on file size makes writes fail part of the way, as a full disk does."""
    workdir, env = tmp_path / "run", {"FSLJAX_CACHE": str(tmp_path / "cache")}
    if during == "saving":
        monkeypatch.setenv("FSLJAX_CACHE", env["FSLJAX_CACHE"])
        stop_in(monkeypatch, workdir, "pretrain", 1)
        stop_in(monkeypatch, workdir, "head", 0, overrides={"head.steps_per_epoch": 6})
        stop_in(monkeypatch, workdir, "joint", 0)

    limited = ["bash", "-c", 'ulimit -f 20 && exec "$@"', "bash"]
    status, errors = run_fsljax(*command(workdir, ALWAYS_SAVING), env=env, under=limited)
    assert status == 2 and "Traceback" not in errors and "File too large" in errors.splitlines()[-1], errors
    status, errors = run_fsljax(*command(workdir, {}), env=env)
    assert status == 0 and ("resuming" in errors) == (during == "saving"), errors
    assert_same_weights(workdir / "joint", tiny_run / "joint")


def test_two_processes_share_one_cold_cache(tmp_path):
    overrides, env = UNTRAINED | {"model.head": "proto"}, {"FSLJAX_CACHE": str(tmp_path / "cache")}
    processes = [start_fsljax(*command(tmp_path / name, overrides), env=env) for name in "ab"]
    errors = "".join(process.communicate()[1] for process in processes)
    assert errors.count("Decoding") == 3, errors
    assert measured(tmp_path / "a") == measured(tmp_path / "b")


def test_a_killed_run_finishes_as_an_unbroken_one(tmp_path, tiny_run):
    for pattern in ("pretrain/checkpoints/*", "joint/checkpoints/*/record.json"):
        process = start_fsljax(*command(tmp_path, ALWAYS_SAVING))
        wait_for(tmp_path, pattern, process)
        kill(process)
    run_experiment(tiny_config(), tmp_path)
    assert_same_weights(tmp_path / "joint", tiny_run / "joint")
    assert measured(tmp_path) == measured(tiny_run)


@pytest.mark.long
def test_twenty_kills_at_random_moments(tmp_path):
    run_experiment(tiny_config(LONGER), tmp_path / "unbroken")
    chance, landed, round_ = random.Random(0), [], 0
    while len(landed) < 20:
        place = tmp_path / f"round{(round_ := round_ + 1)}"
        arguments, env = command(place / "run", LONGER | ALWAYS_SAVING), {"FSLJAX_CACHE": str(place / "cache")}
        phases = [
            "cache/stores/*.partial",
            "run/pretrain/checkpoints/*",
            "cache/embeddings/*",
            "run/head/checkpoints/*",
            "run/joint/checkpoints/*",
        ]
        for pattern in phases:
            process = start_fsljax(*arguments, env=env)
            wait_for(place, pattern, process)
            time.sleep(chance.uniform(0, 0.4))
            landed += [pattern] * (process.poll() is None)
            kill(process)
        assert run_fsljax(*arguments, env=env)[0] == 0
        assert_same_weights(place / "run" / "joint", tmp_path / "unbroken" / "joint")
        assert measured(place / "run") == measured(tmp_path / "unbroken")


def start_hosts(workdir, overrides, second_workdir=None):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {
        "JAX_COORDINATOR_ADDRESS": address,
        "JAX_COORDINATOR_BIND_ADDRESS": address,
        "JAX_NUM_PROCESSES": "2",
        "JAX_PLATFORMS": "cpu",
    }
    places = [(workdir, {"JAX_PROCESS_ID": "0"}), (second_workdir or workdir, {"JAX_PROCESS_ID": "1"})]
    return [start_fsljax(*command(place, overrides), "--distributed", env=env | own) for place, own in places]


def test_hosts_with_their_own_disks_stop_with_a_message_and_keep_no_programs(tmp_path):
    programs = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "programs"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in programs.items():
            patch.setenv(name, value)
        hosts = start_hosts(tmp_path / "first", {}, tmp_path / "second")
    try:
        errors = [host.communicate(timeout=300)[1] for host in hosts]
    finally:
        for host in hosts:
            if host.poll() is None:
                kill(host)
    assert [host.returncode for host in hosts] == [2, 2], errors
    assert all("host 1 does not see the first host's" in text for text in errors)
    assert not list(tmp_path.glob("programs/*"))


def test_hosts_that_would_resume_at_different_steps_stop(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "from_each_host", lambda step: [step, 4])
    with pytest.raises(InputError, match=r"resume the pretrain stage at different steps \[0, 4\]"):
        run_experiment(tiny_config(), tmp_path)


@pytest.mark.parametrize(("victim", "feed"), [(0, "device"), pytest.param(1, "tfdata", marks=pytest.mark.long)])
def test_two_hosts_match_one_and_survive_a_kill(tmp_path, tiny_run, victim, feed):
    overrides = ALWAYS_SAVING | {"data.feed": feed}
    hosts = start_hosts(tmp_path, overrides)
    try:
        wait_for(tmp_path, "head/checkpoints/*/record.json", hosts[0])
        kill(hosts[victim])
        with contextlib.suppress(subprocess.TimeoutExpired):
            hosts[1 - victim].wait(3)
        kill(hosts[1 - victim])  # As a scheduler would.
        hosts = start_hosts(tmp_path, overrides)
        errors = [host.communicate(timeout=300)[1] for host in hosts]
    finally:
        for host in hosts:
            if host.poll() is None:
                kill(host)
    assert [host.returncode for host in hosts] == [0, 0] and "2 × cpu" in errors[0], errors
    assert_same_weights(tmp_path / "joint", tiny_run / "joint", tolerance=1e-3)
    assert measured(tmp_path)[0]["accuracy"] == pytest.approx(measured(tiny_run)[0]["accuracy"], abs=0.5)
