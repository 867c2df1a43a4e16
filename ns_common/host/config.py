"""The top-level settings of a run. config.yml names these classes, so they must keep their module and names."""

import math
import sys
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import torch
from nerfstudio.configs.base_config import LoggingConfig, ViewerConfig
from nerfstudio.engine.trainer import TrainerConfig
from tyro.conf import Suppress

from ns_common.errors import UserError, reported, require_within
from ns_common.files import written
from ns_common.host.data.captures import StoredRun
from ns_common.host.pipeline import CapturePipelineConfig
from ns_common.host.run.config_file import declare_stored_keys, dump_config
from ns_common.host.run.resuming import inherit_settings
from ns_common.host.trainer import EngineTrainer
from ns_common.training import checkpoint
from ns_common.training.distributed import launched_by_torchrun

LOOPBACK = "127.0.0.1"
"""The viewer has no password, so by default it listens on this address, which only this machine reaches."""
_EVERYWHERE = "0.0.0.0"
"""nerfstudio's viewer listens on this address by default, which any machine on the network reaches."""
THUMBNAILS = 128
"""The most photos that the viewer shows. It reads each before it opens."""


@dataclass
class RunConfig(TrainerConfig):
    """A run of either method."""

    _target: type = field(default_factory=lambda: EngineTrainer)
    max_num_iterations: int | None = 30_000  # type: ignore[assignment]
    """The length of the whole run. A resumed run goes on to this step. For splats, None suits it to the capture."""
    steps_per_save: int = 2000
    """Steps between checkpoints. Ctrl-C and SIGTERM save one too."""
    pipeline: CapturePipelineConfig = field(default_factory=CapturePipelineConfig)
    viewer: ViewerConfig = field(
        default_factory=lambda: ViewerConfig(
            websocket_host=LOOPBACK, quit_on_train_completion=True, max_num_display_images=THUMBNAILS
        )
    )
    logging: LoggingConfig = field(default_factory=lambda: LoggingConfig(profiler="none"))
    vis: Literal[
        "viewer", "wandb", "tensorboard", "comet", "viewer+wandb", "viewer+tensorboard", "viewer+comet", "none"
    ] = "viewer"  # type: ignore[assignment]
    """Where to show progress. With a logger, held-out photos are scored during training."""

    # The engines own their optimisers.
    optimizers: Suppress[dict[str, Any]] = field(default_factory=dict)
    gradient_accumulation_steps: Suppress[dict[str, int]] = field(default_factory=dict)
    steps_per_eval_batch: Suppress[int] = 0
    mixed_precision: Suppress[bool] = False
    use_grad_scaler: Suppress[bool] = False
    log_gradients: Suppress[bool] = False
    load_scheduler: Suppress[bool] = True
    prompt: Suppress[str | None] = None
    run_folder: Suppress[str | None] = None
    """In config.yml, where the run is."""

    def __setattr__(self, name: str, value: Any) -> None:
        # ns-viewer replaces `viewer` with its own, which listens everywhere though nobody asked it to.
        replaced = name == "viewer" and "viewer" in vars(self)
        if replaced and value.websocket_host == _EVERYWHERE and not any(_EVERYWHERE in word for word in sys.argv):
            value = replace(value, websocket_host=LOOPBACK)
        super().__setattr__(name, value)

    def get_base_dir(self) -> Path:
        return super().get_base_dir() if self.run_folder is None else Path(self.run_folder)

    @reported()
    def get_checkpoint_dir(self) -> Path:
        """Gives the folder of checkpoints. For a stored run it also checks one, and passes on its record.

        Every ns-* command calls this before it builds the pipeline, and would itself take any file for a checkpoint.
        """
        folder = super().get_checkpoint_dir()
        if self.run_folder is not None:
            if not (found := checkpoint.list_checkpoints(folder)):
                raise UserError(
                    f"There is no checkpoint in {self.run_folder}. If the run has moved, change the line that starts "
                    "with `run_folder:` in its config.yml."
                )
            self.load_step: int | None = checkpoint.step_of(found[-1]) if self.load_step is None else self.load_step
            record = checkpoint.load(checkpoint.path_for(folder, self.load_step), mapped=True).record
            datamanager = self.pipeline.datamanager
            datamanager.stored_run = StoredRun(
                record,
                data_named=datamanager.data != self.data,  # `ns-render dataset --data` replaces only the first.
                draws_any_capture=True,
                keeps_world=not self.pipeline.model.SERVES_ANY_CAPTURE,
            )
        return folder

    def print_to_terminal(self) -> None:
        """Prints nothing, since 150 lines of settings would bury the messages. config.yml has them."""

    @reported()
    def save_config(self) -> None:
        """Merges in a resumed run's settings, and checks them all. `ns-train` calls this first.

        Despite its name it saves nothing. `write` does that, once the run is known to start.
        """
        self.run_folder = None
        if (resumed := self.resumed_checkpoint()) is not None:
            for line in inherit_settings(self, checkpoint.load(resumed, mapped=True), sys.argv[1:]):
                print(line)
        require_within(self, 0, math.inf, "max_num_iterations")
        require_within(self.machine, 0, math.inf, "seed")
        require_within(self.machine, 1, math.inf, "num_devices", "num_machines")
        if self.machine.num_devices * self.machine.num_machines > 1 and (
            self.machine.num_devices > torch.cuda.device_count() or launched_by_torchrun()
        ):
            raise UserError(
                f"--machine.num-devices and --machine.num-machines count GPUs, and this machine has "
                f"{torch.cuda.device_count()}. On any device, leave them out and start the command with "
                "`torchrun --no-python --nproc-per-node N`."
            )
        if self.machine.device_type == "mps":
            raise UserError("There are kernels for CUDA and for the CPU, but none for MPS.")
        datamanager = self.pipeline.datamanager
        datamanager.data = (datamanager.data or datamanager.dataparser.data).absolute()
        folder = self.get_checkpoint_dir().resolve()
        if checkpoint.list_checkpoints(folder) and (resumed is None or resumed.parent.resolve() != folder):
            raise UserError(
                f"{self.get_base_dir()} already holds a run. Resume it with --load-dir, or choose another --timestamp."
            )

    def resumed_checkpoint(self) -> Path | None:
        """Finds the checkpoint that --load-dir or --load-checkpoint names, if either is given."""
        if self.load_dir is None:
            return self.load_checkpoint
        return checkpoint.find(self.load_dir, self.load_step)

    def write(self) -> str:
        """Writes config.yml, and returns its text. Its paths are absolute, so the run opens from any directory."""
        saved = copy(self)
        data: Any = self.pipeline.datamanager.data  # One object, so that YAML has one line for it.
        parser = replace(self.pipeline.datamanager.dataparser, data=data)
        datamanager = replace(self.pipeline.datamanager, data=data, dataparser=parser)
        saved.data, saved.pipeline = data, replace(self.pipeline, datamanager=datamanager)
        saved.output_dir = self.output_dir.absolute()
        saved.run_folder = str(self.get_base_dir().absolute())
        saved.load_dir = saved.load_step = saved.load_checkpoint = saved.load_config = None
        text = dump_config(saved)
        with written(self.get_base_dir() / "config.yml") as scratch:
            scratch.write_text(text, "utf8")
        return text


declare_stored_keys(RunConfig, "run_folder")
