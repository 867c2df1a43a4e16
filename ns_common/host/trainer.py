"""The trainer: nerfstudio's loop, logs and viewer round an engine's `step`."""

import shlex
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.engine.trainer import Trainer
from nerfstudio.utils.rich_utils import CONSOLE
from torch import Tensor

from ns_common.errors import UserError, reported
from ns_common.host.pipeline import CapturePipeline
from ns_common.host.run.scoring import curve_psnr
from ns_common.host.viewer.setup import FairLock
from ns_common.training import Plan, checkpoint, distributed
from ns_common.training.distributed import join
from ns_common.training.history import History

_LONGEST_WAIT = 10.0
"""The longest time between the viewer's redraws during training, in seconds."""


class EngineTrainer(Trainer):
    """nerfstudio's trainer, with the engine's `step` in place of its forward pass, backward pass and optimisers."""

    pipeline: CapturePipeline

    def __init__(self, config: Any, local_rank: int = 0, world_size: int = 1) -> None:
        if not torch.cuda.is_available():
            config.machine.device_type = "cpu"
        local_rank, own = join(config.machine.device_type, local_rank), deepcopy(config)
        if distributed.rank():
            own.vis, own.logging.local_writer.enable = "none", False
        super().__init__(own, local_rank, distributed.world_size())
        self._given = config
        self.train_lock: Any = FairLock()
        self._signalled = 0
        self._stopped_by: int | None = None
        self._saved_steps: int | None = None
        self._redraw_due = 0.0

    @reported()
    def setup(self, test_mode: Any = "val") -> None:
        super().setup(test_mode)

    def setup_optimizers(self) -> Optimizers:
        """Opens the engine, which holds the real optimiser. Nothing is written until all of this has worked."""
        data, path = self.pipeline.datamanager, self._given.resumed_checkpoint()
        resumed = None if path is None else checkpoint.load(path)
        state = None if resumed is None else resumed.state_for(self.pipeline.model.ENGINE)
        data.check()
        if distributed.maximum(done := state["steps_done"] if state else -1) != distributed.minimum(done):
            raise UserError("The processes found different checkpoints. Every machine needs the same --load-dir.")
        if (steps := self._given.max_num_iterations) is None:
            steps = self.pipeline.model.config.steps_for(data.train_dataset.capture)
        self._given.max_num_iterations = self.config.max_num_iterations = steps
        self._plan = Plan(steps, self.config.machine.seed)
        self.pipeline.open(self._plan, state)
        if distributed.rank() == 0:
            record = data.captures.record(with_points=self.pipeline.model.config.SERVES_ANY_CAPTURE)
            self._record = replace(record, settings=self._given.write())
            self._history = History(self.base_dir, None if resumed is None else resumed.run, max(0, done))
            processes = f" in {distributed.world_size()} processes" if distributed.world_size() > 1 else ""
            print(f"Training on {self.device}{processes} with {data.summary()}")
        return Optimizers({}, {})

    def _load_checkpoint(self) -> None:
        """Only notes where the run starts, since `setup_optimizers` has given the checkpoint to the engine."""
        self._start_step = self.pipeline.model.engine.steps_done
        if self._start_step >= self._plan.steps:
            self.config.logging.local_writer.enable = False  # It fails on a run that takes no step.
        elif self._start_step:
            CONSOLE.print(f"Resuming after {self._start_step} of {self._plan.steps} steps.")

    @reported()
    def train(self) -> None:
        # The base class takes max_num_iterations for the number of steps still to go.
        self.config.max_num_iterations = self._plan.steps - self._start_step
        if distributed.rank():
            with self._stopping_on_signals():
                self._follow()
        elif self.config.max_num_iterations > 0:
            with self._stopping_on_signals():
                super().train()
        else:
            CONSOLE.print("There are no steps left to take. To train further, raise --max-num-iterations.")
            self.pipeline.datamanager.train_dataparser_outputs.save_dataparser_transform(
                self.base_dir / "dataparser_transforms.json"
            )
            self._init_viewer_state()
            self._after_train()

    def _follow(self) -> None:
        """Runs the loop of every process but the first. It takes the steps, and neither logs nor saves."""
        engine = self.pipeline.model.engine
        while engine.steps_done < self._plan.steps and self._stopped_by is None:
            self._step()
        self.training_state, self._saved_steps = "completed", engine.steps_done

    def _step(self) -> Tensor:
        """Takes one step, and returns its loss. A signal to any process stops them all after the same step."""
        loss = self.pipeline.model.engine.step()
        self._stopped_by = distributed.maximum(self._signalled) or None
        return loss

    def _update_viewer_state(self, step: int) -> None:
        """Forces a redraw every few seconds. By the viewer's own estimate of its cost, a CPU would wait minutes."""
        if self.viewer_state is not None and time.monotonic() > self._redraw_due:
            self.viewer_state.last_step, self._redraw_due = -sys.maxsize, time.monotonic() + _LONGEST_WAIT
        super()._update_viewer_state(step)

    def train_iteration(self, step: int) -> tuple[Tensor, dict[str, Tensor], dict[str, Any]]:
        loss, statistics = self._step(), self.pipeline.model.statistics()
        self.stop_training |= self._stopped_by is not None
        psnr = partial(curve_psnr, self.pipeline.model, self.pipeline.datamanager.eval_dataset.capture)
        self._history.add(step + 1, self._plan.steps, loss, statistics, psnr)
        return loss, {"main_loss": loss}, statistics

    def save_checkpoint(self, step: int) -> None:
        model = self.pipeline.model
        if self._is_saved():
            return
        path = checkpoint.write(self.checkpoint_dir, model.ENGINE, model.engine.state_dict(), self._record)
        self._saved_steps = model.engine.steps_done
        if self.config.save_only_latest_checkpoint:
            for other in checkpoint.list_checkpoints(self.checkpoint_dir):
                if other != path:
                    other.unlink()

    def _after_train(self) -> None:
        """Finishes as nerfstudio does or, after a signal, saves and exits with the command that resumes."""
        if self._stopped_by is None:
            super()._after_train()
            return
        self.save_checkpoint(self.step)
        command = shlex.join(["ns-train", self._given.method_name, "--load-dir", str(self.base_dir)])
        print(f"Stopped after {self._saved_steps} steps. To resume: {command}")
        raise SystemExit(128 + self._stopped_by)

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        """The first Ctrl-C or SIGTERM lets the step finish, and saves. Later ones act at once."""

        def stop(number: int, _: Any) -> None:
            # A launcher passes on the Ctrl-C that its processes have had already.
            if (self._signalled and distributed.world_size() == 1) or (
                self.training_state == "completed" and self._is_saved()
            ):
                raise SystemExit(128 + number)
            self._signalled = number
            if self.training_state == "paused":
                self.training_state = "training"

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, stop) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _is_saved(self) -> bool:
        return self._saved_steps == self.pipeline.model.engine.steps_done
