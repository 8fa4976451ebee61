"""Where the tree under test is, and C programs compiled against it."""

import os
import subprocess
from pathlib import Path

SOURCE_DIR = Path(__file__).resolve().parents[3]
BUILD_DIR = Path(os.environ.get("DETTRAIN_BUILD_DIR", SOURCE_DIR / "build")).resolve()
WORKERS_DIR = SOURCE_DIR / "tests/e2e/workers"


def compile_worker(source: Path, program: Path) -> None:
    """The program may use MPI and our libraries; it is linked only with those that it does."""
    mpi = subprocess.check_output(["pkg-config", "--cflags", "--libs", "ompi-c"], text=True)
    command = [os.environ.get("CC", "cc"), "-std=gnu11", "-D_GNU_SOURCE", "-O1", "-g", "-Wall"]
    command += [f"-I{SOURCE_DIR}/src/include", "-o", str(program), str(source), "-Wl,--as-needed"]
    for library in sorted(BUILD_DIR.glob(".libs/libdettrain*.so")):
        command += [str(library), f"-Wl,-rpath,{library.parent}"]
    subprocess.run([*command, *mpi.split(), "-lm"], check=True)
