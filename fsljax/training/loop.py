"""The training loop: epochs, validation, the best weights, and resuming."""

import contextlib
import dataclasses
import functools
import operator
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np
from jaxtyping import Array, Float

from fsljax.base import devices
from fsljax.base.errors import InputError
from fsljax.base.hosts import from_each_host
from fsljax.base.progress import log, progress
from fsljax.data.feeds import Chunk
from fsljax.models.task import UnsoundLogits
from fsljax.models.variables import Variables
from fsljax.training.checkpoints import restore_checkpoint, save_checkpoint
from fsljax.training.optimizers import make_optimizer
from fsljax.training.signals import Stopped, deferred_signals
from fsljax.training.step import Stage, State, compile_steps

METRICS = ("loss", "train_accuracy", "val_accuracy")
_SECONDS_BETWEEN_LINES = 5


class Trained(NamedTuple):
    variables: Variables  # Of the best epoch and candidate.
    summary: dict[str, Any]


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class _Progress:
    """All that a resumed stage needs."""

    state: State
    best: Variables
    history: Float[np.ndarray, "epochs candidates metrics"]
    step: int = 0
    validated: int = 0  # Epochs.
    seconds: float = 0.0


def train(stage: Stage, candidates: Sequence[Variables], folder: Path, checkpoint_seconds: float = 60) -> Trained:
    """Trains from each of `candidates` on the same batches, and returns what validates best."""
    with deferred_signals() as signals, _curves(folder) as plot:
        return _Loop(stage, candidates, folder / "checkpoints", checkpoint_seconds, signals).run(plot)


class _Loop:
    def __init__(
        self, stage: Stage, candidates: Sequence[Variables], folder: Path, save_every: float, signals: list[int]
    ) -> None:
        self.stage, self.folder, self.save_every, self.signals = stage, folder, save_every, signals
        self.epochs, self.stacked = stage.recipe.epochs, len(candidates) > 1
        optimizer = make_optimizer(stage.recipe, self.epochs * stage.steps_per_epoch)
        self.run_steps = compile_steps(stage.loss, optimizer, stacked=self.stacked)
        self.context = devices.replicate(stage.context)

        zeros = jax.tree.map(
            lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(optimizer.init, candidates[0]["params"])
        )
        states = [State(variables, zeros) for variables in candidates]
        state = jax.tree.map(lambda *leaves: np.stack(leaves), *states) if self.stacked else states[0]
        fresh = _Progress(state, candidates[0], np.zeros((self.epochs, len(candidates), len(METRICS))))
        self.now = now = restore_checkpoint(folder, fresh) or fresh
        now.step, now.validated, now.state = int(now.step), int(now.validated), devices.replicate(now.state)
        if len(set(steps := from_each_host(now.step))) > 1:
            raise InputError(
                f"the hosts would resume the {stage.name} stage at different steps {steps}: "
                f"wait until all of them see the same {folder}, and start again"
            )
        self.saved_at = self.reported_at = time.monotonic()
        self.started_at = self.saved_at - float(now.seconds)
        if now.step:
            log.info(f"{stage.name}: resuming at step {now.step}")

    def run(self, plot: Callable[[int, np.ndarray], None]) -> Trained:
        now = self.now
        stage, dispatched = self.stage, devices.ahead(self._dispatches(), 1)  # Training goes on during validation.
        bar = progress(stage.name, self.epochs * stage.steps_per_epoch, initial=now.step, unit="step")
        with bar, contextlib.closing(dispatched):
            for epoch in range(now.validated, self.epochs):
                while now.step < (epoch + 1) * stage.steps_per_epoch:
                    steps, *outcome = next(dispatched)
                    self._accept(epoch, steps, *outcome)
                    bar.update(steps)
                    self._save_if_due()
                self._validate(epoch)
                plot(epoch + 1, now.history[epoch])
        self._save_if_due(only_to_stop=True)
        scores = now.history[..., -1]
        epoch, candidate = np.unravel_index(scores.argmax(), scores.shape)
        summary = {
            "best_epoch": int(epoch) + 1,
            "val_accuracy": float(scores.max()),
            "candidates": scores.max(0).tolist(),
            "seconds": time.monotonic() - self.started_at,
            "history": dict(zip(METRICS, now.history[:, candidate].T.tolist(), strict=True)),
        }
        return Trained(now.best, summary)

    def _dispatches(self) -> Iterator[Callable[[], tuple[int, State, Array, Array]]]:
        """What is left of the stage. Each call goes on from the state of the one before."""
        stage, state, step = self.stage, self.now.state, self.now.step

        def dispatch(chunk: Chunk, drawn: Any, steps: np.ndarray) -> tuple[int, State, Array, Array]:
            nonlocal state
            state, totals, finite = self.run_steps(state, chunk, drawn, self.context, stage.recipe.seed, steps)
            return len(steps), state, totals, finite

        while step < self.epochs * stage.steps_per_epoch:
            epoch, done = divmod(step, stage.steps_per_epoch)
            size = stage.dispatch_size(done)
            rows, drawn = stage.draw(epoch)
            for chunk in stage.feed.chunks(rows[done:].reshape(-1, size, *rows.shape[1:])):
                steps = np.arange(step, step + size, dtype=np.int32)
                part = jax.tree.map(operator.itemgetter(steps % stage.steps_per_epoch), drawn)
                yield functools.partial(dispatch, chunk, part, steps)
                step += size

    def _accept(self, epoch: int, steps: int, state: State, totals: Array, finite: Array) -> None:
        stage, now = self.stage, self.now
        if not finite:
            self._stop_as_diverged()
        now.state, now.step = state, now.step + steps
        now.history[epoch, :, :2] += np.asarray(totals, np.float64) * (1, 100) / stage.steps_per_epoch

    def _stop_as_diverged(self) -> NoReturn:
        self._save()
        raise InputError(
            f"the {self.stage.name} stage diverged to NaN after step {self.now.step}, and its last good state is in "
            f"{self.folder}: lower {self.stage.name}.learning_rate, and use another workdir"
        )

    def _validate(self, epoch: int) -> None:
        now = self.now
        on_host = jax.device_get(now.state.variables)
        for index, row in enumerate(now.history[epoch]):
            variables = jax.tree.map(lambda leaf, index=index: leaf[index], on_host) if self.stacked else on_host
            try:
                best_before, row[-1] = now.history[..., -1].max(), self.stage.validate(variables)
            except UnsoundLogits:
                self._stop_as_diverged()
            if row[-1] > best_before:
                now.best = variables
        now.validated = epoch + 1
        if time.monotonic() - self.reported_at > _SECONDS_BETWEEN_LINES or now.validated == self.epochs:
            self.reported_at = time.monotonic()
            loss, accuracy, validation = max(now.history[epoch].tolist(), key=lambda row: row[-1])
            log.info(
                f"{self.stage.name} epoch {epoch + 1}/{self.epochs}: loss {loss:.3f}, train {accuracy:.1f}%, "
                f"val {validation:.2f}% (best {now.history[..., -1].max():.2f}%)"
            )

    def _save_if_due(self, *, only_to_stop: bool = False) -> None:
        stopping = devices.on_any_host(bool(self.signals))
        if stopping or (not only_to_stop and time.monotonic() - self.saved_at >= self.save_every):
            self._save()
        if stopping:
            raise Stopped(self.signals[0] if self.signals else signal.SIGTERM)

    def _save(self) -> None:
        self.now.seconds = time.monotonic() - self.started_at
        save_checkpoint(self.folder, self.now.step, self.now)
        self.saved_at = time.monotonic()


@contextlib.contextmanager
def _curves(folder: Path) -> Iterator[Callable[[int, np.ndarray], None]]:
    """Yields a function that adds an epoch's metrics to the TensorBoard log."""
    from tensorboardX import SummaryWriter

    with SummaryWriter(str(folder), write_to_disk=devices.is_writer()) as writer:

        def plot(epoch: int, metrics: np.ndarray) -> None:
            for (candidate, metric), value in np.ndenumerate(metrics):
                writer.add_scalar(METRICS[metric] + (f"/{candidate}" if len(metrics) > 1 else ""), value, epoch)

        yield plot
