"""nerfstudio's own methods, with this package and its torch installed beside them."""

import subprocess
import sys
from zipfile import ZipFile

import torch
from nerfstudio.engine.schedulers import (
    CosineDecaySchedulerConfig,
    ExponentialDecaySchedulerConfig,
    MultiStepSchedulerConfig,
)

# ns-train, ns-viewer, ns-render and ns-export import the plugins by the same table of methods as ns-eval does.
LOAD_AS_NS_EVAL = """
import sys, torch
from importlib.metadata import entry_points

assert all(map(torch.serialization.get_unsafe_globals_in_checkpoint, sys.argv[1:]))
entry_points(group="console_scripts")["ns-eval"].load()
assert [torch.load(path, map_location="cpu")["step"] for path in sys.argv[1:]] == [7, 7]
"""


def stock_checkpoint():
    """Returns the state that nerfstudio's trainer saves, from each of its schedulers."""
    state = {"step": 7, "optimizers": {}, "schedulers": {}}
    configs = (
        ExponentialDecaySchedulerConfig(lr_final=1e-4),
        CosineDecaySchedulerConfig(warm_up_end=0),
        MultiStepSchedulerConfig(),
    )
    for name, config in enumerate(configs):
        optimiser = torch.optim.Adam([torch.zeros(1, requires_grad=True)], 1e-2)
        scheduler = config.setup().get_scheduler(optimiser, 1e-2)
        optimiser.step()
        scheduler.step()
        state["optimizers"][name], state["schedulers"][name] = optimiser.state_dict(), scheduler.state_dict()
    return state


def test_a_stock_checkpoint_loads_whichever_numpy_wrote_it(tmp_path):
    torch.save(stock_checkpoint(), tmp_path / "saved.ckpt")
    spellings = b"numpy.core.multiarray", b"numpy._core.multiarray"
    paths = [tmp_path / "numpy1.ckpt", tmp_path / "numpy2.ckpt"]
    for path, spelling, other in zip(paths, spellings, reversed(spellings), strict=True):
        with ZipFile(tmp_path / "saved.ckpt") as saved, ZipFile(path, "w") as copy:
            for name in saved.namelist():
                copy.writestr(name, saved.read(name).replace(other, spelling))
        assert spelling in path.read_bytes()
    subprocess.run([sys.executable, "-c", LOAD_AS_NS_EVAL, *paths], check=True)
