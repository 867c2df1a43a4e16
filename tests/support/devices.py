"""Stand-ins that let the CUDA branches run where there is no GPU."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from quark_ns.cuda import kernels


class RecordedGraph(TorchDispatchMode):
    """Like a CUDA graph, it repeats operations and kernels on the same memory with the same numbers, and no Python."""

    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        assert name not in ("_local_scalar_dense", "nonzero", "lift_fresh"), f"a capture cannot hold {name}"
        result = operation(*args, **(kwargs or {}))

        def again():
            for old, new in zip(tree_leaves(result), tree_leaves(operation(*args, **(kwargs or {}))), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)

        self.calls.append(again)
        return result

    def replay(self):
        self.replays += 1
        for call in self.calls:
            call()


def record_graphs(monkeypatch):
    graphs = []

    @contextmanager
    def capture(graph, **_):
        run = kernels._run
        graphs.append(graph)
        with monkeypatch.context() as patch, graph:
            patch.setattr(kernels, "_run", lambda *job: graph.calls.append(lambda: run(*job)))
            yield

    monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    return graphs
