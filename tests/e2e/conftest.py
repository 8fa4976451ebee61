"""Fixtures of the end-to-end tests. DETTRAIN_BUILD_DIR names the build to test (default build/)."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cluster import Cluster, Settings, why_unavailable
from support.build import BUILD_DIR, SOURCE_DIR, WORKERS_DIR, compile_worker
from support.cli import Dettrain
from support.environment import local_environment
from support.shell import Shell
from support.slurm import Slurm


@pytest.fixture
def shell(request, tmp_path, tmp_path_factory):
    """Runs commands in tmp_path, with the built programs and this Python first on PATH."""
    environment = local_environment(gpus=bool(request.node.get_closest_marker("gpu")))
    with contextlib.closing(Shell(tmp_path, tmp_path_factory.mktemp("log"), environment)) as shell:
        yield shell


@pytest.fixture
def dettrain(shell):
    return Dettrain(shell)


@pytest.fixture(scope="session")
def worker(tmp_path_factory):
    """worker("name") compiles workers/name.c, once; worker(path) compiles any C file."""

    @functools.cache
    def compiled(source: str | Path) -> Path:
        path = source if isinstance(source, Path) else WORKERS_DIR / f"{source}.c"
        program = tmp_path_factory.mktemp("worker") / path.stem
        program.parent.chmod(0o755)
        compile_worker(path, program)
        return program

    return compiled


@pytest.fixture
def start_slurm(shell, tmp_path_factory):
    """start_slurm(nodes=2, network="docker0") starts a cluster for this test; see Settings."""
    if reason := why_unavailable():
        pytest.skip(reason)
    scratch = tmp_path_factory.getbasetemp()
    scratch.chmod(0o755)
    needed = (scratch, SOURCE_DIR, BUILD_DIR, sys.prefix, sys.base_prefix)
    shared = [os.path.realpath(path) for path in needed]

    def start(**settings):
        up = Cluster.up(tmp_path_factory.mktemp("cluster"), Settings(shared=shared, **settings))
        return Slurm(clusters.enter_context(up), shell)

    with contextlib.ExitStack() as clusters:
        yield start


@pytest.fixture
def slurm(start_slurm):
    """A cluster of four nodes, n1 to n4, each with 4 CPUs and 2 GPUs."""
    return start_slurm()


@functools.cache
def has_gpu() -> bool:
    if not shutil.which("nvidia-smi"):
        return False
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return listing.stdout.startswith("GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")


def forbid_skip_under_ci(report, node):
    if report.skipped and os.environ.get("CI") == "true" and not node.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"under CI only GPU tests may skip: {report.longrepr}"


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    forbid_skip_under_ci(report, collector)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    forbid_skip_under_ci(report, item)
    if report.failed and (shell := getattr(item, "funcargs", {}).get("shell")):
        report.sections += [("command", str(process)) for process in shell.processes[-4:]]
    return report
