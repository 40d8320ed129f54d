#!/bin/bash
# On one TPU VM, in an environment with giemsa's tpu extra and libtpu:
#   bash tpu_vm.sh --config cells --data.path DATA --run_dir RUN
# Keep RUN on a disk that outlives the VM. After a preemption, the same command resumes.
export PJRT_DEVICE="${PJRT_DEVICE:-TPU}"
exec giemsa fit "$@" --config tpu
