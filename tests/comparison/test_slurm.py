"""`--slurm` against stand-ins for Slurm's commands."""

import json
import os
import signal
import sys

import pytest

import bp_zoo
from bp_zoo import ZooError
from bp_zoo.comparison import slurm
from bp_zoo.training.learner import Learner
from bp_zoo.training.run_folder import RunFolder
from bp_zoo.utils.errors import Stopped
from tests.support import write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Slurm's commands are shell scripts here")
SCRIPTS = {
    "sinfo": "echo 'gpu 64 2-00:00:00 gpu:a100:4'; echo 'short 4 30:00 gpu:1'; echo 'cpu 32+ infinite (null)'",
    "squeue": 'cat "$(dirname "$0")/queue"',
    "srun": "",
    "sbatch": 'd=$(dirname "$0"); echo "$SLURM_CONF $SLURM_NTASKS" >> "$d/calls"; cat "$1" > "$d/script"\n'
    'n=$(wc -l < "$d/calls"); echo "Submitted batch job" $n',
}


@pytest.fixture
def commands(tmp_path, monkeypatch):
    for name, script in SCRIPTS.items():
        write(tmp_path / "bin" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
    write(tmp_path / "bin" / "queue", "")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "bin"


def test_a_job_asks_for_what_its_partition_has(commands):
    def asked(name, *given, device="auto"):
        partition = slurm.Partition.of(name, given, device)
        return [partition.options.get(key) for key in ("time", "cpus-per-task", "gres")] + [partition.precision]

    assert asked("gpu") == ["4:00:00", "8", "gpu:1", "bf16"] and asked("short") == ["30:00", "4", "gpu:1", "bf16"]
    assert asked("gpu", device="cpu") == asked("cpu") == ["4:00:00", "1", None, "fp32"]
    assert asked("cpu", "--time=10", "cpus_per_task=2") == ["10", "2", None, "fp32"]
    for arguments, message in ((["big"], "it has cpu, gpu, short"), (["cpu", "mem=1\nrm x"], "key=value")):
        with pytest.raises(ZooError, match=message):
            asked(*arguments)


def test_a_later_command_waits_for_queued_jobs_and_submits_the_missing(commands, tmp_path, photos, recipe, monkeypatch):
    def compare():
        return bp_zoo.compare(photos, tmp_path / "out", blocks=["se", "eca"], seeds=1, recipe=recipe, slurm="cpu")

    monkeypatch.setenv("SLURM_CONF", "kept")
    monkeypatch.setenv("SLURM_NTASKS", "of the job that compare runs in")
    failures = compare().failures
    assert len(failures) == 3 and all("its job ended early" in text for text in failures.values())
    assert "--array=0-2" in (commands / "script").read_text() and (commands / "calls").read_text() == "kept \n"
    write(commands / "queue", "1_1\n")
    monkeypatch.setattr(slurm.Cluster, "_waits_for", lambda *_: not signal.raise_signal(signal.SIGINT))
    with pytest.raises(Stopped, match="the jobs go on"):
        compare()
    assert list(json.loads((tmp_path / "out" / "logs" / "jobs.json").read_text()).values()) == ["2_0", "1_1", "2_1"]


def test_a_warned_job_saves_before_it_is_requeued_and_then_resumes(commands, tmp_path, photos, recipe, monkeypatch):
    orders, saved, real = [], [], Learner.step
    monkeypatch.setattr(slurm.Cluster, "train", lambda _, own, *__: orders.extend(own) or {})
    bp_zoo.compare(photos, tmp_path / "out", blocks=["se"], seeds=1, recipe=recipe, slurm="cpu")
    job, folder = slurm._Job(orders[0], "cpu"), RunFolder(orders[0].out)

    def step(learner, number, *arguments):
        if number == 2:
            signal.raise_signal(signal.SIGUSR2)
        return real(learner, number, *arguments)

    monkeypatch.setattr(Learner, "step", step)
    before = signal.signal(signal.SIGUSR2, lambda *_: saved.append(folder.load()[1].step))
    try:
        with pytest.raises(SystemExit):
            job()
        assert saved == [3] and job() == "" and folder.result.exists()
    finally:
        signal.signal(signal.SIGUSR2, before)
