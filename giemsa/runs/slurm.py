"""What SLURM and other launchers say about this process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from giemsa.errors import UserError


def in_job() -> bool:
    """Whether SLURM places the processes; under torchrun it only hosts them."""
    return "SLURM_JOB_ID" in os.environ and "TORCHELASTIC_RUN_ID" not in os.environ


def tasks() -> int:
    """How many processes srun started together. Lightning goes by the job's name, which misjudges `salloc`."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) if in_job() else 1


def tasks_per_node() -> int:
    return tasks() // int(os.environ.get("SLURM_STEP_NUM_NODES", 1)) if in_job() else 1


def fill_in_tasks_per_node() -> None:
    """Lightning refuses `--ntasks` by itself, although the tasks of a node follow from it."""
    if tasks() > 1:
        os.environ["SLURM_NTASKS_PER_NODE"] = str(tasks_per_node())


def is_first_process() -> bool:
    names = ("SLURM_PROCID",) if tasks() > 1 else ("RANK", "LOCAL_RANK", "NODE_RANK")
    return all(os.environ.get(name, "0") == "0" for name in names)


def require_one_task_a_device(devices: int, nodes: int) -> None:
    """Otherwise the ranks would wait for each other until the time limit."""
    if not in_job():
        return
    step_nodes = int(os.environ.get("SLURM_STEP_NUM_NODES", 1))
    if (tasks() > 1 or nodes > 1) and (tasks(), step_nodes) != (devices * nodes, nodes):
        raise UserError(
            f"SLURM started {tasks()} task(s) on {step_nodes} node(s), but the trainer asks for {devices} device(s) on "
            f"each of {nodes} node(s). Start it with srun, and make --ntasks-per-node equal --trainer.devices "
            "and --nodes equal --trainer.num_nodes."
        )


def require_all_gpus_visible(visible: int) -> None:
    """Lightning picks a task's GPU by its place on the node, and NCCL reaches the others directly."""
    if 0 < visible < (needed := tasks_per_node()):
        raise UserError(
            f"SLURM started {needed} tasks on this node, but this one sees only {visible} GPU(s), and each must see "
            f"them all. Ask for --gpus-per-node={needed}, remove any --gpus-per-task and --gpu-bind, "
            f"and give --trainer.devices {needed}."
        )


def own_folder(run_dir: Path) -> Path:
    """Array tasks and sweep trials share a command line, so each gets a folder inside `run_dir`."""
    if task := os.environ.get("SLURM_ARRAY_TASK_ID"):
        run_dir /= f"task-{task}"
    if os.environ.get("WANDB_SWEEP_ID") and (trial := os.environ.get("WANDB_RUN_ID")):
        run_dir /= f"trial-{trial}"
    return run_dir


def after_interruption(received: signal.Signals) -> int:
    """Requeue the job if SLURM gave notice of its time limit, and return the exit status."""
    if not is_first_process():
        # A failing rank would get the first one killed before it has requeued the job.
        return 0
    job = os.environ.get("SLURM_JOB_ID")
    if job and received.name == "SIGUSR1":
        print(f"Stopped by SIGUSR1. Requeueing job {job}.", flush=True)
        # SLURM ends the job as soon as it is requeued.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if task := os.environ.get("SLURM_ARRAY_TASK_ID"):
            job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}"
        try:
            if subprocess.run(["scontrol", "requeue", job], check=False).returncode == 0:
                return 0
        except FileNotFoundError:
            print("scontrol is not on the PATH, so the job was not requeued.", file=sys.stderr)
    print(f"Stopped by {received.name}. The same command goes on from here.", file=sys.stderr)
    return 128 + received
