"""No command loses a file, and none leaves one or a process behind."""

import io
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from fsljax import Classifier, InputError
from fsljax.formats.weights import read_weights
from fsljax.main import main
from tests.classify.scenes import blots, rows_of
from tests.helpers import ROOT, start_fsljax

PREDICT = "predict --support=support --model=run new"
HEADER = "path,label,probability"


@pytest.fixture
def place(folders, plain_run):
    shutil.copytree(plain_run, folders / "run")
    return folders


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit --support=support --model=run --out=run/weights.safetensors", "a file of a run"),
        ("fit --support=support --model=run --out=to_weights", "a file of a run"),
        (f"{PREDICT} --out=run/run.json", "a file of a run"),
        (f"{PREDICT} --out=support/labels.csv", "an input"),
        (f"{PREDICT} --out=hard_link.csv", "an input"),
        (f"{PREDICT} --out=new/scan.dat", "an input"),
        (f"{PREDICT} --out=locked.csv", "read-only"),
        (f"{PREDICT} --out=new", "is a folder"),
        (f"{PREDICT} --out=gs://bucket/out.csv", "is a URL"),
        (PREDICT, "did not make"),
        ("fit --support=support --model=run", "did not make"),
        ("predict --classifier=saved new --out=saved", "an input"),
        ("audit support --model=run --out=index.csv", "did not make"),
        ("audit support --model=run --out=a.html", "would both be"),
        ("inspect support --out=support/=red/000.png", "an input"),
        ("inspect support --out=support/labels.csv", "an input"),
        ("inspect support", "did not make"),
        ("report run", "not from an earlier report"),
    ],
)
def test_nothing_is_overwritten(place, capsys, command, cause):
    (place / "run/report").mkdir()
    for name in ("index.html", "run/report/index.html", "predictions.csv", "classifier.safetensors", "locked.csv"):
        Path(name).write_text("mine")
    Path("locked.csv").chmod(0o444)
    Path("support/labels.csv").write_text("filename,label\n=red/000.png,=red\n")
    Path("hard_link.csv").hardlink_to("support/labels.csv")
    Path("to_weights").symlink_to("run/weights.safetensors")
    for name in ("new/scan.dat", "contact_sheet.png"):
        shutil.copy("new/=red/000.png", name)
    Classifier.fit("support", "run").save("saved")
    before = contents(place)
    assert main(command.split()) == 2
    assert cause in capsys.readouterr().err
    assert contents(place) == before


def test_saving_from_python_spares_the_run_and_the_inputs(place):
    classifier = Classifier.fit("support", "run")
    for path in ("run/weights.safetensors", "support/=red/000.png"):
        with pytest.raises(InputError, match="would overwrite"):
            classifier.save(path)


@pytest.mark.parametrize(
    "command", [PREDICT, "fit --support=support --model=run", "audit support --model=run", "inspect new", "report run"]
)
def test_a_command_replaces_its_own_earlier_output(place, command):
    assert [main(command.split()) for _ in range(2)] == [0, 0]


def test_a_link_is_followed_and_the_mode_is_kept(place):
    Path("real.csv").write_text("old")
    Path("real.csv").chmod(0o600)
    Path("link.csv").symlink_to("real.csv")
    assert main([*PREDICT.split(), "--out=link.csv"]) == 0
    assert Path("link.csv").is_symlink() and len(rows_of(Path("real.csv"))) == 6
    assert stat.S_IMODE(Path("real.csv").stat().st_mode) == 0o600


def test_a_pipe_gets_a_stream_and_stays_a_pipe(place):
    os.mkfifo("pipe")
    Path("link").symlink_to("pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path("pipe").read_bytes)
        assert main(["audit", "support", "--model=run", "--out=link"]) == 0
    assert received.result().count(b"\n") == 17 and Path("link").is_fifo() and not Path("link.html").exists()


def test_a_dash_is_standard_output_with_nothing_else_on_it(place, capsysbinary):
    assert main([*PREDICT.split(), "--out", "-"]) == 0
    header, *lines = capsysbinary.readouterr().out.decode().splitlines()
    assert header == HEADER and len(lines) == 6 and not Path("-").exists()
    assert main(["inspect", "new", "--out", "-"]) == 0
    assert Image.open(io.BytesIO(capsysbinary.readouterr().out)).format == "PNG"


def test_standard_output_under_another_name_is_appended_to(place, monkeypatch):
    Path("log").write_text("earlier\n")
    Path("link").symlink_to("log")
    with Path("log").open("a") as redirected:
        monkeypatch.setattr(sys, "stdout", redirected)
        assert main([*PREDICT.split(), "--out=link"]) == 0
    assert Path("log").read_text().splitlines()[:2] == ["earlier", HEADER]


def test_a_closed_pipe_ends_quietly(place):
    process = start_fsljax(*PREDICT.split(), "--out=-")
    process.stdout.close()
    errors = process.stderr.read()
    assert process.wait() == 141 and "pipe" not in errors.lower() and "Traceback" not in errors, errors


def test_a_saved_classifier_holds_no_absolute_path(place, tiny_run):
    assert main(["fit", f"--support={place}/support", f"--model={place}/run"]) == 0
    facts = read_weights(Path("classifier.safetensors"))[1]["classifier"]
    assert '"/' not in facts and place.name not in facts and tiny_run.name not in facts
    assert Classifier.load("classifier.safetensors").support.paths[0] == "<b>grün/000.png"


def test_a_cache_that_cannot_be_written_stops_nothing(place, monkeypatch, messages):
    classifier = Classifier.fit("support", "run")
    classifier.save("saved")
    monkeypatch.setenv("FSLJAX_CACHE", str(place / "saved" / "cache"))  # Below a file, where root cannot write either.
    assert Classifier.load("saved").predict("new") == classifier.predict("new")
    assert sum("cannot write to the cache" in line for line in messages) == 1


def test_open_files_and_other_things_in_memory(place):
    classifier, path = Classifier.fit("support", "run"), Path("new/=red/000.png")
    (expected,) = classifier.predict(path)
    with path.open("rb") as file:
        forms = [
            file,
            [file],
            io.BytesIO(path.read_bytes()),
            bytearray(path.read_bytes()),
            np.asarray(Image.open(path)),
        ]
        for form in forms:
            (found,) = classifier.predict(form)  # The path's features may come from a batch of another size.
            assert (found.labels, found.probabilities) == (expected.labels, pytest.approx(expected.probabilities))
    with path.open() as file, pytest.raises(InputError, match="'rb'"):
        classifier.predict(file)
    with pytest.raises(InputError, match="is a NoneType"):
        classifier.predict([None])


def test_logits_that_are_not_numbers_are_an_error(place):
    classifier = Classifier.fit({"a": blots(0, 1), "b": blots(99, 1)}, "run")
    with pytest.raises(InputError, match="NaN or infinite"):
        classifier.judge(np.full_like(classifier.support.features, np.nan))


SLOW_FIT = """
import signal, sys, time
from fsljax.classify import encoder
from fsljax.data import images
from fsljax.evaluation import embedding
from fsljax.main import main

def for_ever(*_):
    print("started", flush=True)
    time.sleep(3600)

{} = for_ever
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job inherits it as ignored.
sys.exit(main())
"""


def start_script(script, *arguments, **environment):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script, *arguments], env=environment, **pipes)


@pytest.mark.parametrize("work", ["images.decode", "embedding._embed", "images._PROCESSES_FROM = 1; embedding._embed"])
def test_ctrl_c_does_not_wait_for_the_work_under_way(place, work):
    arguments = "fit", "--support=support", "--model=run"
    process = start_script(SLOW_FIT.format(work), *arguments, FSLJAX_CACHE=str(place / "cache"))
    try:
        assert process.stdout.readline().startswith("started")
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130 and process.stderr.read() == "Interrupted.\n"
    finally:
        process.kill()


def test_decoding_workers_end_with_a_killed_parent(place):
    process = start_script(
        "import time; from fsljax.data.images import *\n"
        "batches = decode_in_batches(lambda _: 'new/=red/000.png', 10**6, Resize(84)); next(batches)\n"
        "print('started', flush=True); time.sleep(3600)"
    )
    assert process.stdout.readline() == "started\n"
    workers = psutil.Process(process.pid).children()
    process.kill()

    def alive():
        try:
            return [worker for worker in workers if worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE]
        except psutil.NoSuchProcess:
            return workers

    deadline = time.monotonic() + 60
    while alive() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert workers and not alive()
