"""The shipped scripts on a private cluster of two nodes."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest

from tests.drawn_laboratory import TINY_FIELDS
from tests.helpers import CONFIGS, FORMAT_2, ROOT, TINY, best, callback, giemsa, predictions, read_json

CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/slurmd-%n.pid
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=16818 CPUs=2 RealMemory=64000
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=16819 CPUs=2 RealMemory=64000
PartitionName=all Nodes=ALL Default=YES State=UP
"""
# What a user with a cluster of CPUs would override.
ON_CPUS = ("--gpus-per-node=0", "--cpus-per-task=1", "--mem=1G")


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, logs()
        time.sleep(0.3)


def logs():
    return "".join(path.read_text() for path in Path().glob("slurm-*.out"))


@pytest.fixture(scope="module")
def slurm(offline):
    if not shutil.which("slurmctld"):
        pytest.skip("needs Debian's slurm-wlm and munge")
    with ExitStack() as stack:
        # Short, because a socket's path must be.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o400)

        def environment():
            path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
            return os.environ | {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": path}

        def start(*command):
            log = stack.enter_context((folder / f"{command[0]}{command[-1][-2:]}.out").open("w"))
            daemon = stack.enter_context(
                subprocess.Popen([*offline, *command], env=environment(), stdout=log, stderr=log)
            )
            stack.callback(daemon.terminate)

        def run(*command):
            done = subprocess.run(
                [*offline, *map(str, command)], env=environment(), capture_output=True, text=True, timeout=300
            )
            assert done.returncode == 0, done.stdout + done.stderr + logs()
            return done.stdout.strip()

        names = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        start(
            "munged",
            "--foreground",
            "--force",
            *(f"--{flag}={folder}/munge.{suffix}" for flag, suffix in names.items()),
        )
        wait_until((folder / "munge.sock").exists, 30)
        start("slurmctld", "-D")
        for node in ("n1", "n2"):
            start("slurmd", "-D", "-N", node)
        wait_until(lambda: run("sinfo", "--noheader", "--format=%D %t") == "2 idle", 60)
        try:
            yield run
        finally:
            run("scancel", "--partition=all")
            wait_until(lambda: not run("squeue", "--noheader"), 60)


def test_two_nodes_are_signalled_in_stage_2_requeue_and_finish(slurm, cells):
    flags = (
        *TINY,
        "--data.path",
        cells / "manifest.csv",
        "--run_dir",
        "run",
        "--explanations.samples",
        2,
        *callback("WaitAt", epoch=2),
    )
    flags += ("--trainer.accelerator", "cpu", "--trainer.sync_batchnorm", "false")
    job = slurm("sbatch", "--parsable", *ON_CPUS, "--ntasks-per-node=1", ROOT / "slurm/multi_node.sbatch", *flags)
    wait_until(Path("run/waiting").exists)
    # What --signal=USR1@300 does when the time comes.
    slurm("scancel", "--signal=USR1", job)
    time.sleep(1)
    Path("run/go").touch()
    wait_until(lambda: not slurm("squeue", "--noheader"))
    state = slurm("scontrol", "show", "job", job)
    assert "JobState=COMPLETED" in state, logs()
    assert "Restarts=1" in state
    assert logs().count("Requeueing") == logs().count("Resuming") == 1
    assert "on 2 × cpu" in logs()
    assert pd.read_csv("run/history.csv")["stage"].tolist() == [1, 1, 2, 2]
    assert "Grad-CAM" in Path("run/report.html").read_text()


def test_an_array_of_folds_starts_on_one_cold_cache(slurm, cells):
    os.environ["GIEMSA_CACHE"] = str(Path("cold").absolute())
    flags = (*TINY, "--data.path", cells / "manifest.csv", "--run_dir", "folds")
    slurm("sbatch", "--wait", *ON_CPUS, "--array=0-1", ROOT / "slurm/array.sbatch", *flags)
    giemsa("compare", "folds", "--run_dir", "out")
    assert read_json("out/comparison.json")["models"]["folds"]["test"]["n"] == len(pd.read_csv(cells / "manifest.csv"))
    assert [len(list(Path("cold", kind).glob("*/"))) for kind in ("pixels", "features")] == [1, 2]


def test_the_single_task_scripts(slurm, cells, table):
    images = (*TINY, "--data.path", cells / "manifest.csv", "--run_dir", "images")
    slurm("sbatch", *ON_CPUS, ROOT / "slurm/one_gpu.sbatch", *images)
    rows = ("--config", CONFIGS / "tiny_table.yaml", "--data.path", table, "--run_dir", "rows")
    slurm("sbatch", *ON_CPUS, ROOT / "slurm/clinical.sbatch", *rows)
    wait_until(lambda: not slurm("squeue", "--noheader"))
    assert [read_json(run, "run.json")["finished"] for run in ("images", "rows")] == [True, True], logs()


@pytest.mark.parametrize(
    ("name", "launcher", "devices"), [("mine", (), 1), ("interactive", ("srun",), 2)], ids=["shell", "srun"]
)
def test_salloc_works_under_any_job_name(slurm, cells, name, launcher, devices):
    flags = (*TINY, "--data.path", cells / "manifest.csv", "--trainer.max_epochs", 1, "--trainer.devices", devices)
    output = slurm("salloc", f"--job-name={name}", "--nodes=1", "--ntasks=2", *launcher, "giemsa", "fit", *flags)
    assert f"on {devices} × cpu" in output
    assert output.count("Report:") == 1


def test_diagnose_on_two_nodes_is_requeued_and_gives_the_released_scores(slurm):
    flags = ("--ckpt_path", best(FORMAT_2 / "fields"), "--data.path", FORMAT_2 / "data/patients", "--run_dir", "run")
    flags += ("--trainer.accelerator", "cpu", *callback("WaitToPredict"))
    job = slurm("sbatch", "--parsable", *ON_CPUS, "--nodes=2", ROOT / "slurm/diagnose.sbatch", *flags)
    wait_until(lambda: len(list(Path("run").glob("waiting-*"))) == 2)
    written = {path: path.stat().st_mtime for path in Path("run/records").iterdir()}
    assert len(written) == 4
    slurm("scancel", "--signal=USR1", job)
    wait_until(lambda: not slurm("squeue", "--noheader"))
    state = slurm("scontrol", "show", "job", job)
    assert ("JobState=COMPLETED" in state, "Restarts=1" in state) == (True, True), logs()
    assert {path: path.stat().st_mtime for path in written} == written
    assert read_json("run/summary.json")["hardware"].startswith("2 × cpu")
    expected = pd.read_csv(FORMAT_2 / "expected/fields-objects.csv")
    pd.testing.assert_frame_equal(pd.read_csv("run/objects.csv"), expected, rtol=2e-3, atol=2e-3)


def test_whole_fields_are_trained_on_two_nodes_and_scored_as_by_one_process(slurm):
    flags = (*TINY_FIELDS, "--data.path", FORMAT_2 / "data/thin", "--data.cells_per_epoch", 128, "--run_dir", "run")
    flags += ("--trainer.accelerator", "cpu", "--trainer.sync_batchnorm", "false")
    slurm("sbatch", "--wait", *ON_CPUS, "--ntasks-per-node=1", ROOT / "slurm/multi_node.sbatch", *flags)
    assert "on 2 × cpu" in logs()
    giemsa("test", "--ckpt_path", best("run"), "--run_dir", "again")
    pd.testing.assert_frame_equal(
        predictions("again"), predictions("run").query("split == 'test'").reset_index(drop=True)
    )
