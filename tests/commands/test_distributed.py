"""Training in several processes, over gloo on loopback."""

import os
import signal
import socket
import subprocess

import pytest
import torch

from ns_common.training import checkpoint
from quark_cli import commands

DENSIFYING = "--pipeline.model.warmup-length", 5, "--pipeline.model.refine-every", 25
CORRECTED = "--pipeline.model.camera-optimizer.mode", "SO3xR3", "--pipeline.model.use-bilateral-grid", True


def state(folder):
    return checkpoint.load(checkpoint.find(folder)).state


@pytest.fixture
def worker(capture_folder, tmp_path, monkeypatch):
    """The command and the run's folder, for each of a run's processes."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        monkeypatch.setenv("MASTER_PORT", str(probe.getsockname()[1]))

    def command(method, steps, *flags):
        place = "--output-dir", tmp_path / "worker", "--experiment-name", "x", "--timestamp", "run", "--vis", "none"
        line = commands.command_line(
            "ns-train", method, "--data", capture_folder, *place, "--max-num-iterations", steps, *flags
        )
        return line, tmp_path / "worker/x" / method / "run"

    return command


def torchrun(line):
    options = "--master-addr", "127.0.0.1", "--master-port", os.environ["MASTER_PORT"], "--nproc-per-node", 2
    subprocess.run([*commands.command_line("torchrun", *options, "--no-python"), *line], check=True)


def test_two_processes_fit_the_splats_that_one_does_with_both_views_and_one_resumes_them(worker, ns_train, tmp_path):
    line, run = worker("quark-gs", 30, *DENSIFYING, *CORRECTED)
    torchrun(line)
    alone = state(ns_train("quark-gs", 30, *DENSIFYING, *CORRECTED, "--pipeline.model.batch", 2))
    assert len(alone["gaussians"]["means"]) > len(state(ns_train("quark-gs", 0, name="seeds"))["gaussians"]["means"])
    for part in "gaussians", "corrections":
        torch.testing.assert_close(state(run)[part], alone[part], atol=1e-5, rtol=0)
    assert sorted(path.name for path in (tmp_path / "worker").rglob("*") if path.is_file()) == [
        "config.yml", "dataparser_transforms.json", "history.jsonl", "step-000000029.ckpt",
    ]  # fmt: skip
    assert state(ns_train("quark-gs", 33, "--load-dir", run, *CORRECTED, name="resumed"))["steps_done"] == 33


def test_two_processes_train_the_quark_that_one_does(worker, ns_train):
    flags = "--pipeline.model.procedural-share", 0, "--pipeline.model.crop", 32
    line, run = worker("quark-ldm", 20, *flags)
    torchrun(line)
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)  # Sums of bfloat16 depend on the threads.
        alone = state(ns_train("quark-ldm", 20, *flags))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(state(run)["learner"], alone["learner"], atol=1e-5, rtol=0)


@pytest.mark.parametrize(("number", "said"), [(signal.SIGKILL, "has gone"), (signal.SIGTERM, "Stopped after")])
def test_when_a_process_ends_the_other_does_and_the_checkpoint_loads(worker, number, said):
    line, run = worker("quark-gs", 10**6, "--steps-per-save", 10, "--logging.local-writer.max-log-size", 0)
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "WORLD_SIZE": "2", "PYTHONUNBUFFERED": "1"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    first, second = (subprocess.Popen(line, env=shared | {"RANK": rank}, **options) for rank in "01")
    try:
        next(text for text in first.stdout if text.startswith("30 ("))
        second.send_signal(number)
        output = first.communicate(timeout=60)[0]
        second.communicate(timeout=60)
    finally:
        first.kill(), second.kill()
    assert first.returncode and said in output and "Traceback" not in output and state(run)["steps_done"] > 20
