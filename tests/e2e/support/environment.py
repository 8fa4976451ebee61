"""The variables that tests run under, whatever machine or job the suite itself is in."""

import os
import sys
from pathlib import Path

from .build import BUILD_DIR

LAUNCHER_PREFIXES = ("SLURM_", "SBATCH_", "SRUN_", "PMIX_", "PMI_", "OMPI_", "DETTRAIN_")

# Outside the test cluster, no traffic may leave the machine.
LOOPBACK_ONLY = {
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}


def local_environment(*, gpus: bool) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(LAUNCHER_PREFIXES)}
    path = [str(BUILD_DIR / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    return {
        **inherited,
        **LOOPBACK_ONLY,
        **({} if gpus else {"CUDA_VISIBLE_DEVICES": ""}),
        "PATH": os.pathsep.join(path),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        # Tests have more ranks than cores, and a rank that spins starves the one it waits for.
        "OMPI_MCA_mpi_yield_when_idle": "1",
    }
