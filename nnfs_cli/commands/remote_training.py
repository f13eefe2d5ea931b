"""Train ensemble members on a cluster, while this process stores the authoritative state.

A task maps a member's state to later states, so a lost task can be rerun. Cross-fitted early
stopping runs in this process after every epoch. Workers train speculatively and return each epoch's
state; the states after the stopping epoch are discarded.
"""

import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nnfs_cli.nn.data_loader import Examples
from nnfs_cli.training.model import Model
from nnfs_cli.training.settings import Training
from nnfs_cli.training.trainer import SLICE_SECONDS, Diverged, Trainer
from nnfs_cli.utils.errors import ClusterError, InputError

if TYPE_CHECKING:
    from nnfs_cli.model_selection.cluster import Cluster

State = dict[str, np.ndarray]
TASK_SECONDS = 0.5
BYTES_PER_SECOND = 2**22  # a larger state gets a longer task, to amortize the transfer
TASK_BYTES = 2**24  # a task ends when its states reach this size


@dataclass
class TrainerSpec:
    """The data required to rebuild a trainer on a worker.

    It is sent instead of recomputed, since a different BLAS thread count on the worker could round
    a member's trend differently.
    """

    description: dict[str, Any]  # components by name, as registered by a worker's `--preload`
    tensors: State
    inputs: tuple[Examples, Examples | None, Training]

    @classmethod
    def from_trainer(cls, trainer: Trainer) -> "TrainerSpec":
        model = trainer.model
        description = model.get_config() | {"inputs": model.network.shape}
        return cls(description, model.tensors(), trainer.inputs)

    def build_trainer(self) -> Trainer:
        try:
            model = Model.from_saved(self.description, self.tensors)
        except InputError as error:
            raise ClusterError(
                f"A worker cannot build the network: {error}\n"
                "For custom components, start each worker with `--preload FILE.py`."
            ) from None
        return Trainer(model, *self.inputs)


class WorkerContext:
    """The trainer specs, sent once to each worker, and the worker's cache of trainers."""

    def __init__(self, specs: list[TrainerSpec]) -> None:
        self.specs = specs
        self.idle_trainers: dict[int, Trainer] = {}
        self.cancel_event = threading.Event()

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerContext, (self.specs,)


@dataclass
class Task:
    member: int
    start_state: State
    saves_each_epoch: bool
    seconds: float
    max_states: int


@dataclass
class TaskResult:
    """One member's trainer states from consecutive epochs, and their shared training history."""

    states: list[State] = field(default_factory=list)
    history: np.ndarray = field(default_factory=lambda: np.zeros(0))
    has_finished: bool = False
    has_diverged: bool = False  # after the last of the states

    def add_state(self, state: State) -> None:
        self.history = state.pop("history")
        self.states.append(state)

    def has_state_of(self, epoch: int) -> bool:
        return epoch <= len(self.history)

    def get_full_states(self) -> list[State]:
        return [state | {"history": self.history[: state["epoch"][0]]} for state in self.states]


def run_task(context: WorkerContext, task: Task) -> TaskResult:
    trainer = (
        context.idle_trainers.pop(task.member, None) or context.specs[task.member].build_trainer()
    )
    trainer.restore_state(task.start_state)
    result, deadline = (
        TaskResult(history=task.start_state["history"]),
        time.perf_counter() + task.seconds,
    )
    trainer.epoch_callback = result.has_state_of if task.saves_each_epoch else None
    try:
        while not (trainer.is_finished or context.cancel_event.is_set()):
            trainer.train_slice(min(deadline - time.perf_counter(), SLICE_SECONDS))
            is_due = time.perf_counter() >= deadline
            if is_due or not trainer.can_advance:
                result.add_state(trainer.get_state())
            if is_due or len(result.states) >= task.max_states:
                break
    except Diverged:
        return replace(result, has_diverged=True)
    result.has_finished = trainer.is_finished
    context.idle_trainers[task.member] = trainer
    return result


class RemoteTrainerProxy:
    """A local trainer, and a queue of worker-computed states that are not yet loaded."""

    def __init__(self, member: int, trainer: Trainer) -> None:
        self.member, self.trainer = member, trainer
        self.pending_states: deque[State] = deque()
        self.last_result = TaskResult()
        self.future: Future | None = None

    @property
    def needs_task(self) -> bool:
        """Whether to submit a task. Workers run at most two tasks ahead of the local trainer."""
        has_ended = (
            self.trainer.is_finished
            or self.last_result.has_finished
            or self.last_result.has_diverged
        )
        has_capacity = len(self.pending_states) <= len(self.last_result.states)
        return has_capacity and not (self.future or has_ended)

    @property
    def has_next_state(self) -> bool:
        return self.trainer.can_advance and (
            bool(self.pending_states) or self.last_result.has_diverged
        )

    def create_task(self) -> Task:
        start = self.pending_states[-1] if self.pending_states else self.trainer.get_state()
        size = sum(array.nbytes for array in start.values())
        limits = max(TASK_SECONDS, size / BYTES_PER_SECOND), TASK_BYTES // size + 1
        return Task(self.member, start, self.trainer.epoch_callback is not None, *limits)

    def receive_result(self, result: TaskResult) -> None:
        self.last_result, self.future = result, None
        self.pending_states.extend(result.get_full_states())

    def load_next_state(self) -> None:
        if self.pending_states:
            self.trainer.restore_state(self.pending_states.popleft())
        else:  # reproduce the divergence locally, for the same error and history
            self.trainer.train_slice()


class RemoteTraining:
    def __init__(self, cluster: "Cluster", trainers: list[Trainer]) -> None:
        self._cluster = cluster
        self._context = WorkerContext([TrainerSpec.from_trainer(trainer) for trainer in trainers])
        self._proxies = [RemoteTrainerProxy(*numbered) for numbered in enumerate(trainers)]

    def advance_trainers(self, deadline: float) -> bool:
        """Load each trainer's next state. Return False if none arrived by about `deadline`."""
        for proxy in self._proxies:
            if proxy.needs_task:
                task = proxy.create_task()
                proxy.future = self._cluster.submit(run_task, self._context, task)
        running = {proxy.future: proxy for proxy in self._proxies if proxy.future}
        is_idle = not any(proxy.has_next_state for proxy in self._proxies)
        seconds = max(deadline - time.perf_counter(), 0) if is_idle else 0
        for future in self._cluster.poll_futures(running, seconds):
            running[future].receive_result(future.result())
        ready = [proxy for proxy in self._proxies if proxy.has_next_state]
        for proxy in ready:
            proxy.load_next_state()
        return bool(ready)
