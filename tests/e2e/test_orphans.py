"""Nothing that a worker starts outlives it, and nothing of ours outlives the run."""

import contextlib
import json
import os
import re
import signal
import socket
import struct
import sys
from pathlib import Path

import pytest

from support.build import BUILD_DIR
from support.processes import descendants, is_alive, read_proc, running, stat_fields
from support.waiting import TIMEOUT_S, wait_until

# Leaves a child, a daemon in a session of its own, and a daemon's child, all deaf to TERM.
LITTER = """
import os, signal, subprocess, sys, time

def litter():
    daemon = "trap '' TERM INT HUP; sleep 1000 & echo $$ $!; wait"
    below = subprocess.Popen(["setsid", "sh", "-c", daemon], stdout=subprocess.PIPE, text=True)
    child = subprocess.Popen(["sleep", "1000"])
    return [os.getpid(), child.pid, *below.stdout.readline().split()]

attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
if attempt:
    survivors = [pid for pid in open("pids").read().split() if os.path.exists(f"/proc/{pid}")]
    print("survivors:", survivors)
with open("pids", "w") as file:
    print(*litter(), file=file)
if attempt < int(sys.argv[1]):
    os.abort()
print("ready", attempt)
time.sleep(1000)
"""


@pytest.fixture(params=["cold", "warm"])
def littering(request, dettrain, shell):
    """A run whose second attempt is waiting, after the first has crashed."""
    shell.write("litter.py", LITTER)
    config = {
        "command": "python litter.py 1",
        "max_restarts": 5,
        "warm_start": request.param == "warm",
    }
    process = dettrain.start(dettrain.config(config), "-o", "run")
    process.wait_for_output("ready 1\n")
    return process


def pids(shell):
    return [int(pid) for pid in (shell.cwd / "pids").read_text().split()]


def agent_name(shell):
    return re.search(r"dettrain-[0-9a-f]{16}", " ".join(read_proc(pids(shell)[0], "environ")))[0]


def test_a_crashed_workers_slot_is_empty_before_it_is_used_again(littering):
    assert "survivors: []" in littering.stdout


def test_an_interrupt_leaves_nothing(littering):
    everyone = descendants(littering.pid)
    assert len(everyone) >= 5
    os.killpg(littering.pid, signal.SIGINT)
    littering.wait(75)
    wait_until(lambda: not any(map(is_alive, everyone)), "every process to end")


def test_a_killed_agent_leaves_nothing(littering):
    everyone = descendants(littering.pid)
    assert len(everyone) >= 5
    littering.send_signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, everyone)), "every process to end")


def test_a_killed_keepers_tree_is_gone_before_the_restart(littering, shell):
    worker = pids(shell)[0]
    os.kill(int(stat_fields(worker)[1]), signal.SIGKILL)
    littering.wait_for_output("ready 2\n")
    assert littering.stdout.count("survivors: []") == 2


def test_clearing_up_spares_what_the_job_script_started(dettrain, shell):
    shell.write("litter.py", LITTER)
    config = dettrain.config({"command": "python litter.py 0", "max_restarts": 1})
    process = shell.start("sh", "-c", f"sleep 1000 & echo $! > monitor; exec dettrain {config}")
    process.wait_for_output("ready 0\n")
    os.kill(int(stat_fields(pids(shell)[0])[1]), signal.SIGKILL)
    process.wait_for_output("ready 1\n")
    assert "survivors: []" in process.stdout
    assert is_alive(int((shell.cwd / "monitor").read_text()))


@pytest.mark.parametrize("victim", ["nobody", "agent", "keepers"])
def test_no_files_are_left_and_long_paths_work(dettrain, shell, victim):
    temporary = shell.cwd / ("t" * 200)
    temporary.mkdir()
    script = "echo $$ > pids; echo ready; while [ ! -e done ]; do sleep 0.02; done"
    config = dettrain.config({"command": script, "resources": {"slots_per_node": 2}})
    process = dettrain.start(config, "-o", "o" * 200, env={"TMPDIR": str(temporary)})
    process.wait_for_output("ready", count=2)
    pattern = agent_name(shell) + "*"
    assert list(Path("/dev/shm").glob(pattern))

    if victim == "agent":
        process.send_signal(signal.SIGKILL)
    elif victim == "keepers":
        process.send_signal(signal.SIGSTOP)
        for keeper in running(process.pid, "keeper"):
            os.kill(keeper, signal.SIGKILL)
        process.send_signal(signal.SIGCONT)
    else:
        shell.write("done", "")
    process.wait({"nobody": 0, "agent": -signal.SIGKILL, "keepers": 1}[victim])
    wait_until(lambda: not list(Path("/dev/shm").glob(pattern)), "shared memory to be removed")
    assert not list(temporary.iterdir())


class Keeper:
    """A keeper with the test as its agent."""

    def __init__(self, *arguments):
        self.socket, far = socket.socketpair()
        self.socket.settimeout(TIMEOUT_S)
        self.input = self.socket.makefile("rb")
        program = str(BUILD_DIR / "libexec/dettrain/keeper")
        with far:
            self.pid = os.posix_spawn(
                program,
                [program, *arguments],
                os.environ,
                file_actions=[(os.POSIX_SPAWN_DUP2, far.fileno(), 3)],
                setsigmask=signal.valid_signals(),
            )
        self.program = self.receive()["program"]

    def send(self, **head):
        text = json.dumps(head).encode()
        self.socket.sendall(struct.pack("<III", len(text), 0, 0) + text)

    def receive(self):
        return json.loads(self.input.read(struct.unpack("<III", self.input.read(12))[0]))

    def close(self):
        self.input.close()
        self.socket.close()
        os.waitpid(self.pid, 0)


def test_a_keeper_ends_its_tree_when_its_lease_lapses():
    with contextlib.closing(Keeper("", "", "sleep", "1000")) as keeper:
        keeper.send(type="renew", lease_s=0.05)
        exited = keeper.receive()
        assert (exited["status"], exited["killed"]) == (signal.SIGKILL, True)


def test_a_warning_can_be_kept_from_the_program_and_is_reported():
    with contextlib.closing(Keeper("--ignore-warning", "", "", "sleep", "1000")) as keeper:
        os.kill(keeper.pid, signal.SIGUSR1)
        os.kill(keeper.program, signal.SIGUSR1)
        keeper.send(type="signal", number=signal.SIGTERM)
        exited = keeper.receive()
        assert (exited["status"], exited["signalled"]) == (signal.SIGTERM, True)


SLOW_SAVER = """
import os, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
shell = os.getppid()
print("ready")
signal.sigwait([signal.SIGTERM])
while os.getppid() == shell:
    time.sleep(0.01)
print("orphaned")
while not os.path.exists("disk is ready"):
    time.sleep(0.01)
print("saved")
"""


@pytest.mark.parametrize("whole_job", [False, True])
def test_a_program_below_a_shell_gets_to_finish_its_save(dettrain, shell, whole_job):
    shell.write("saver.py", SLOW_SAVER)
    process = dettrain.start(dettrain.config({"command": f"{sys.executable} saver.py; true"}))
    process.wait_for_output("ready")
    for pid in [process.pid, *(descendants(process.pid) if whole_job else [])]:
        os.kill(pid, signal.SIGTERM)
    process.wait_for_output("orphaned")
    shell.write("disk is ready", "")
    assert "saved" in process.wait(75).stdout
