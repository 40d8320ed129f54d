import os
import shutil
import subprocess

import pytest


@pytest.fixture(scope="module")
def offline():
    """The prefix that runs a command in a network namespace with only loopback."""
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("a network namespace needs root and iproute2")
    # SLURM wants an address besides 127.0.0.1.
    script = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && echo up && exec cat"
    with subprocess.Popen(
        ["unshare", "--net", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        assert holder.stdout.readline() == b"up\n"
        yield ("nsenter", f"--net=/proc/{holder.pid}/ns/net")
