"""Letting nerfstudio's own methods load their checkpoints under the torch that we require.

Since version 2.6, `torch.load` builds only the types on its list of safe globals. nerfstudio's schedulers compute
learning rates with NumPy, so its checkpoints hold NumPy scalars, which are not on that list.
"""

import numpy as np
import torch

_MULTIARRAY_MODULES = "numpy.core.multiarray", "numpy._core.multiarray"
"""The module that a pickled scalar names, if NumPy 1 wrote it and if NumPy 2 did."""
_SCALAR_TYPES = np.float64, np.float32, np.int64, np.int32, np.bool_
"""The scalars to allow. They are plain numbers, so loading one runs no code from the file."""


def allow_numpy_scalars() -> None:
    """Adds NumPy's numeric scalars to torch's safe globals."""
    rebuild_scalar = np.float64().__reduce__()[0]
    spellings: list = [(rebuild_scalar, f"{module}.scalar") for module in _MULTIARRAY_MODULES]
    torch.serialization.add_safe_globals([*spellings, np.dtype, *(type(np.dtype(one)) for one in _SCALAR_TYPES)])
