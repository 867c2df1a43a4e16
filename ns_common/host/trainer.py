"""The trainer: nerfstudio's loop, logs and viewer round an engine's `step`."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.engine.trainer import Trainer
from nerfstudio.utils.rich_utils import CONSOLE
from torch import Tensor

from ns_common.errors import UserError, reported
from ns_common.host import checkpoint
from ns_common.host.pipeline import CapturePipeline
from ns_common.host.viewing import FairLock
from ns_common.training import Plan, State

_LONGEST_WAIT = 10.0
"""Seconds between the viewer's redraws."""


class EngineTrainer(Trainer):
    pipeline: CapturePipeline

    def __init__(self, config: Any, local_rank: int = 0, world_size: int = 1) -> None:
        if not torch.cuda.is_available():
            config.machine.device_type = "cpu"
        super().__init__(deepcopy(config), local_rank, world_size)
        self._given, self._plan = config, Plan(config.max_num_iterations, config.machine.seed)
        self.train_lock: Any = FairLock()
        self._stopped_by: int | None = None
        self._saved_steps: int | None = None
        self._redraw_due = 0.0

    @reported()
    def setup(self, test_mode: Any = "val") -> None:
        super().setup(test_mode)

    def setup_optimizers(self) -> Optimizers:
        """Opens the engine, which holds the real optimiser. Nothing is written until all of this has worked."""
        data, state = self.pipeline.datamanager, self._state_to_resume()
        data.check()
        self.pipeline.open(self._plan, state)
        self._given.write()
        print(f"Training on {self.device} with {data.summary()}")
        return Optimizers({}, {})

    def _state_to_resume(self) -> State | None:
        folder, path = self.config.load_dir, self.config.load_checkpoint
        if folder is not None and self.config.load_step is not None:
            path = checkpoint.path_for(folder, self.config.load_step)
        elif folder is not None:
            path = checkpoint.find(folder)
        return None if path is None else checkpoint.read(path, self.pipeline.model.ENGINE)

    def _load_checkpoint(self) -> None:
        self._start_step = self.pipeline.model.engine.steps_done
        if self._start_step >= self._plan.steps:
            self.config.logging.local_writer.enable = False  # It fails on a run that takes no step.
        elif self._start_step:
            CONSOLE.print(f"Resuming after {self._start_step} of {self._plan.steps} steps.")

    @reported()
    def train(self) -> None:
        # The base class takes max_num_iterations for the number of steps still to go.
        self.config.max_num_iterations = self._plan.steps - self._start_step
        if self.config.max_num_iterations > 0:
            with self._stopping_on_signals():
                super().train()
        else:
            CONSOLE.print("There are no steps left to take. To train further, raise --max-num-iterations.")
            self.pipeline.datamanager.train_dataparser_outputs.save_dataparser_transform(
                self.base_dir / "dataparser_transforms.json"
            )
            self._init_viewer_state()
            self._after_train()

    def _update_viewer_state(self, step: int) -> None:
        """The viewer judges a redraw's cost by its small frames, and on a CPU would wait for minutes."""
        if self.viewer_state is not None and time.monotonic() > self._redraw_due:
            self.viewer_state.last_step, self._redraw_due = -sys.maxsize, time.monotonic() + _LONGEST_WAIT
        super()._update_viewer_state(step)

    def train_iteration(self, step: int) -> tuple[Tensor, dict[str, Tensor], dict[str, Any]]:
        loss = self.pipeline.model.engine.step()
        self.stop_training |= self._stopped_by is not None  # The base class clears it just before the first step.
        return loss, {"main_loss": loss}, self.pipeline.model.statistics()

    def save_checkpoint(self, step: int) -> None:
        model = self.pipeline.model
        if self._is_saved():
            return
        path = checkpoint.write(self.checkpoint_dir, model.ENGINE, model.engine.state_dict())
        self._saved_steps = model.engine.steps_done
        if self.config.save_only_latest_checkpoint:
            for other in checkpoint.list_checkpoints(self.checkpoint_dir):
                if other != path:
                    other.unlink()

    def _after_train(self) -> None:
        if self._stopped_by is None:
            super()._after_train()
            return
        self.save_checkpoint(self.step)
        print(f"Stopped after {self._saved_steps} steps. To resume, add --load-dir {self.checkpoint_dir}")
        raise SystemExit(128 + self._stopped_by)

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        """The first Ctrl-C or SIGTERM lets the step finish, and saves. Later ones act at once."""

        def stop(number: int, _: Any) -> None:
            if self._stopped_by is not None or (self.training_state == "completed" and self._is_saved()):
                raise SystemExit(128 + number)
            self._stopped_by, self.stop_training = number, True

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, stop) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _is_saved(self) -> bool:
        return self._saved_steps == self.pipeline.model.engine.steps_done
