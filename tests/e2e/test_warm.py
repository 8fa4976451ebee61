"""Warm starts: no script computes anything different for being warm."""

import json
import os
import re
import signal
import textwrap

import pytest

from support.processes import descendants, read_proc, running, stat_fields
from support.waiting import wait_until

ATTEMPTS = 3

# Stands in for an installed library that is slow to import. It tells each real import, by a means
# that a head does not notice.
HEAVY = """
import ctypes, os
ctypes.CDLL(None).mkdir(b"imports/%d" % os.getpid(), 0o700)
SETTING, RANK = os.environ.get("SETTING"), os.environ.get("RANK")
def own_settings():
    return {name: value for name, value in dict(os.environ).items() if name.startswith("HEAVY_")}
OWN = own_settings()
"""

# Every attempt but the last fails, once all ranks have had their say.
FAIL = """
import os, sys, time
attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
open(f"done/{attempt}.{os.environ['RANK']}", "w").close()
while len(os.listdir("done")) < (attempt + 1) * int(os.environ["WORLD_SIZE"]):
    time.sleep(0.002)
sys.exit(3 if attempt < 2 else 0)
"""


class Lab:
    def __init__(self, dettrain, shell):
        self.dettrain, self.shell = dettrain, shell
        self.library("heavy", HEAVY)
        shell.env["PYTHONPATH"] = str(shell.cwd / "site-packages")
        shell.env["PYTHONDONTWRITEBYTECODE"] = "1"

    def write(self, files):
        for name, text in files.items():
            self.shell.write(name, textwrap.dedent(text))

    def library(self, name, text):
        self.write({f"site-packages/{name}.py": text})

    def start(self, command="python train.py", ranks=1, **config):
        self.shell.run("sh", "-c", "rm -rf imports done; mkdir imports done")
        config = {"command": command, "max_restarts": ATTEMPTS - 1, **config}
        return self.dettrain.start(
            self.dettrain.config({**config, "resources": {"slots_per_node": ranks}})
        )

    def run(self, files, *arguments, status=0, **config):
        self.write(files)
        return self.start(*arguments, **config).wait(status)

    def imports(self):
        return len(list((self.shell.cwd / "imports").iterdir()))

    def compare(self, files, *arguments, imports=1, **options):
        """Runs it cold and warm, and returns the warm run. `imports` counts those of `heavy`."""
        cold = self.run(files, *arguments, warm_start=False, **options)
        warm = self.run(files, *arguments, **options)
        assert workers_output(warm) == workers_output(cold)
        assert cold.stdout
        assert self.imports() == imports
        return warm


def workers_output(process):
    """Each rank's lines in order."""
    ours = ("dettrain: ", "    |", "  As a consequence")
    errors = [line for line in process.stderr.splitlines() if not line.startswith(ours)]
    return [
        sorted(lines, key=lambda line: re.match(r"(\[\d+\] )?", line)[0])
        for lines in (process.stdout.splitlines(), errors)
    ]


def script(text):
    return textwrap.dedent(text) + FAIL


@pytest.fixture
def lab(dettrain, shell):
    return Lab(dettrain, shell)


COUNT = "os.environ['TORCHELASTIC_RESTART_COUNT']"

# Each is warm from the second attempt on.
SAME = {
    "variables set above an import": {
        "train.py": """
            import os
            os.environ["SETTING"] = "4"
            os.environ["MASTER_ADDR"] = "mine"
            import heavy
            print(heavy.SETTING, os.environ["MASTER_ADDR"], os.popen("echo $MASTER_ADDR").read())
            """
    },
    "variables set by a local module": {
        "settings.py": "import os\nos.environ.setdefault('SETTING', 'local')",
        "train.py": "import settings, heavy\nprint(heavy.SETTING)",
    },
    "variables set below an import": {
        "train.py": "import os, heavy\nos.environ['SETTING'] = 'late'\nprint(heavy.SETTING)"
    },
    "the whole environment": {
        "train.py": f"""
            import os, heavy
            print(sorted(os.environ), {COUNT}, os.popen("echo $DETTRAIN_WORKER").read())
            """
    },
    "the attempt read by a local module": {
        "settings.py": f"import os\nATTEMPT = {COUNT}",
        "train.py": "import heavy, settings\nprint(settings.ATTEMPT)",
    },
    "the attempt read by a library": {
        "site-packages/keeps.py": "import os\nCOPY = os.environ.copy()",
        "train.py": "import heavy, keeps\nprint(keeps.COPY['TORCHELASTIC_RESTART_COUNT'])",
    },
    "modules that shadow": {
        **{f"{name}.py": "MINE = True" for name in ("json", "socket", "ast", "random", "mmap")},
        "train.py": """
            import heavy, json, ast
            print(json.MINE, ast.MINE)
            import socket, random, mmap
            print(socket.MINE, random.MINE, mmap.MINE)
            """,
    },
    "a changed search path": {
        "extra/tool.py": "NAME = 'extra'",
        "tool.py": "NAME = 'beside'",
        "train.py": """
            import sys
            sys.path.insert(0, "extra")
            import tool, heavy
            print(tool.NAME, sys.path)
            """,
    },
    "the main module": {
        "train.py": '''
            """Doc."""
            from __future__ import annotations
            import os, sys, traceback
            import heavy
            import os.path
            def f(x: Undefined): ...
            print(__name__, __file__, __doc__, __spec__, list(globals()), f.__annotations__)
            print(sys.argv, type(sys.argv), vars(sys).get("orig_argv"), sys.flags, sys.gettrace())
            import gc
            print(gc.get_threshold(), gc.isenabled())
            print(len(traceback.extract_stack()), sys.modules["__main__"].f is f)
            '''
    },
    "a seed between imports": {
        "site-packages/draws.py": "import random\nFIRST = random.random()",
        "train.py": """
            import heavy, random
            random.seed(0)
            import draws
            print(draws.FIRST, random.random())
            """,
    },
    "a library that seeds": {
        "site-packages/seeds.py": "import random, numpy.random\n"
        "random.seed(1); numpy.random.seed(1); random.random()",
        "train.py": "import heavy, seeds, random, numpy\n"
        "print(random.random(), numpy.random.rand())",
    },
    "exit handlers and unclosed files": {
        "site-packages/bye.py": "import atexit\natexit.register(print, 'library')",
        "train.py": f"""
            import atexit, os, heavy, bye
            def keeps_the_globals_alive(): ...
            atexit.register(print, "script")
            log = open("log", "a" if {COUNT} != "0" else "w")
            print(open("log").read())
            log.write("unflushed ")
            """,
    },
    "signals and descriptors": {
        "site-packages/traps.py": "import signal\nsignal.signal(signal.SIGCHLD, print)\n"
        "signal.signal(signal.SIGUSR2, signal.SIG_IGN)",
        "train.py": """
            import os, signal, heavy, traps
            print([line for line in open("/proc/self/status") if line[:6] in ("SigBlk", "SigIgn", "SigCgt", "Name:\\t", "Cpus_a")])
            print(signal.getsignal(signal.SIGCHLD), os.listdir("/proc/self/fd"), os.getcwd())
            print(os.getpgid(0) == os.getpid(), open("/proc/self/cmdline").read().split("\\0"))
            print(open("/proc/self/oom_score_adj").read(), os.readlink("/proc/self/fd/0"))
            """,  # noqa: E501
    },
    "output and warnings of imports": {
        "site-packages/loud.py": "import warnings\nprint('hello')\n"
        "warnings.warn('old', DeprecationWarning, stacklevel=2)",
        "train.py": "import heavy, loud\nprint('body')",
    },
    "a local module that writes": {
        "logs.py": f"""
            import logging, os
            logging.basicConfig(filename="log", filemode="w", level="INFO")
            logging.info({COUNT})
            """,
        "train.py": "import heavy, logs\nprint(open('log').read())",
    },
    "a decorator that reads a file": {
        "train.py": f"""
            import os, heavy
            def loaded(function):
                return os.listdir("done")
            @loaded
            def finished(): ...
            print(len(finished), {COUNT})
            """
    },
    "a library that writes, and one with a thread": {
        "site-packages/writes.py": "with open('log', 'w') as log: log.write('new')",
        "site-packages/serves.py": "import threading, time\n"
        "thread = threading.Thread(target=time.sleep, args=[99], daemon=True)\nthread.start()",
        "train.py": """
            import os, heavy, serves, writes
            print(open("log").read(), serves.thread.is_alive(), len(os.listdir("/proc/self/task")))
            os.remove("log")
            """,
    },
    "a package that imports its parts": {
        "kit/__init__.py": "import heavy\nfrom . import part\nprint(repr(part.VALUE))",
        "kit/part.py": "VALUE = 1",
        "train.py": "from kit import *\nprint(part.VALUE)",
    },
    "a library that asks for a GPU": {
        "site-packages/torch/__init__.py": "from . import _C",
        "site-packages/torch/_C.py": "def _cuda_getDeviceCount(): return open('/dev/zero')",
        "site-packages/asks.py": "import torch\nDEVICE = torch._C._cuda_getDeviceCount()",
        "train.py": "import heavy, asks, torch\nprint(torch._C._cuda_getDeviceCount.__name__)",
    },
    "generated code, and source that Python warns about": {
        "site-packages/makes.py": "exec(compile('X = 1', 'no such file', 'exec'))",
        "train.py": "import warnings\nwarnings.simplefilter('always')\n"
        "import makes, odd, heavy\nprint(odd.PATTERN)",
        "odd.py": "PATTERN = '\\d'",
    },
    "a link that is followed": {
        "train.py": f"""
            import os, heavy
            NEWEST = os.path.realpath("latest")
            print(os.path.basename(NEWEST) if {COUNT} != "0" else "")
            os.system("ln -sfn step$TORCHELASTIC_RESTART_COUNT latest")
            """
    },
    "a link that is followed by pathlib": {
        "train.py": f"""
            from pathlib import Path
            HERE = Path(__file__).resolve().parent
            import os, heavy
            NEWEST = Path(HERE, "latest").resolve()
            print(NEWEST.name if {COUNT} != "0" else "")
            os.system("ln -sfn step$TORCHELASTIC_RESTART_COUNT latest")
            """
    },
    **{
        f"a function of the user's with a library's name, by {statement}": {
            "tools.py": """
                import os
                def get_logger(name):
                    return os.path.exists("done/0.0")
                """,
            "train.py": f"import heavy\n{statement}\nLOG = get_logger(__name__)\nprint(LOG)",
        }
        for statement in ("from tools import get_logger", "from tools import *")
    },
    "no line to itself": {"train.py": f"import os, heavy\nimport time; print(repr({COUNT}))"},
}


@pytest.mark.parametrize("case", SAME)
def test_warm_equals_cold(lab, case):
    warm = lab.compare({**SAME[case], "train.py": script(SAME[case]["train.py"])})
    assert "cold" not in warm.stderr.replace(str(lab.shell.cwd), "")


@pytest.mark.smoke
def test_each_rank_has_a_head_of_its_own(lab):
    files = {"train.py": script("import os, heavy\nprint(heavy.RANK, os.sched_getaffinity(0))")}
    assert lab.compare(files, ranks=3, imports=3).stdout.count("[2] 2 ") == ATTEMPTS


def test_a_module_with_options_and_arguments(lab):
    files = {
        "kit/__init__.py": "import heavy",
        "kit/part.py": "",
        "kit/train.py": script("import sys\nfrom . import part\nprint(sys.argv, __spec__.name)"),
    }
    lab.compare(files, "python -u -W error -m kit.train --lr 0.1 '' -m")


@pytest.mark.parametrize(
    "head",
    [
        "import sys, heavy\nARGUMENTS = sys.argv[1:]",
        "import heavy\nfrom sys import argv\nARGUMENTS = argv[1:]",
        "import heavy\nfrom parses import ARGUMENTS",
    ],
)
def test_new_arguments_cost_only_a_fork(lab, head):
    lab.library(
        "parses", "import argparse\n_, ARGUMENTS = argparse.ArgumentParser().parse_known_args()"
    )
    files = {"train.py": script(head + "\nprint(ARGUMENTS)")}
    warm = lab.run(files, resume={"from": "done/*", "args": ["--resume"]})
    assert warm.stdout.splitlines() == ["[]", "['--resume']", "['--resume']"]
    assert lab.imports() == 1


def test_launch_restarts_warm(lab):
    text = "import os, heavy\nprint(repr(os.environ['TORCHELASTIC_ERROR_FILE']))"
    lab.write({"train.py": script(text)})
    lab.shell.run("mkdir", "imports", "done")
    flags = "--nproc-per-node=2", "--max-restarts=2", "--log-dir=logs"
    process = lab.dettrain.run("launch", *flags, "train.py")
    assert len(set(re.findall(r"attempt_\d/\d/error.json", process.stdout))) == 2 * ATTEMPTS
    assert lab.imports() == 2


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_of_multiprocessing(lab, method):
    text = f"""
        import multiprocessing, os
        import heavy
        def work(x):
            return x * x, {COUNT}, heavy.RANK
        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                print(pool.map(work, [2, 3]))
            import fail
        """
    spawned = ATTEMPTS if method == "spawn" else 0
    lab.compare({"train.py": text, "fail.py": FAIL}, imports=1 + spawned)


@pytest.mark.parametrize(
    ("ending", "verdict"),
    [
        ("raise ValueError('bad')", "exit code 1"),
        ("sys.exit(7)", "exit code 7"),
        ("os.kill(os.getpid(), 15)", "SIGTERM"),
        ("os.kill(os.getpid(), 2); sys.stdin.read()", "SIGINT"),
    ],
)
def test_tracebacks_and_exit_codes(lab, ending, verdict):
    text = f"import os, sys, heavy\ndef main():\n    print('body')\n    {ending}\nmain()"
    warm = lab.run({"train.py": text}, status=None)
    assert lab.imports() == 1
    cold = lab.run({}, status=warm.status, warm_start=False)
    assert verdict in warm.stderr
    assert workers_output(warm) == workers_output(cold)


def test_a_head_that_fails_fails_as_it_would_cold(lab):
    files = {"train.py": "import heavy\nprint('head')\nimport missing\nmissing.run()"}
    warm = lab.compare(files, status=1, imports=ATTEMPTS)
    assert "starts cold: its last start ended before its imports did" in warm.stderr


def test_what_differs_between_cold_starts_differs_between_warm_ones(lab):
    lab.library("draws", "import random, numpy.random\nrandom.random(), numpy.random.rand()")
    lab.library(
        "ids",
        """
        import os
        ID = [os.getpid()]
        os.register_at_fork(after_in_child=lambda: ID.append(os.getpid()))
        """,
    )
    files = {
        "stamps.py": "import time\nSTARTED = time.time_ns()",
        "train.py": script("""
            import json, multiprocessing, random, threading, numpy, heavy, draws, ids, stamps
            print(json.dumps([
                random.random(), numpy.random.rand(), stamps.STARTED, ids.ID[-1],
                multiprocessing.current_process().authkey.hex(), threading.main_thread().native_id,
            ]))
            """),
    }
    rows = map(json.loads, lab.run(files).stdout.splitlines())
    assert [len(set(column)) for column in zip(*rows, strict=True)] == [ATTEMPTS] * 6
    assert lab.imports() == 1


def test_the_threads_of_a_blas_are_no_obstacle(lab):
    lab.shell.env["OMP_NUM_THREADS"] = "2"
    text = "import numpy, heavy\nprint((numpy.ones((500, 500)) @ numpy.ones((500, 500))).sum())"
    lab.compare({"train.py": script(text)})


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("echo 'VALUE = 22' > tool.py", "tool.py has changed"),
        ("sed -i s/first/second/ train.py", "train.py has changed"),
        ("echo 'RANK = 9' > reads.py", "reads.py has come or gone"),
        ("echo newer > settings", "settings has changed"),
        ("touch site-packages/new.py", "site-packages has changed"),
    ],
)
def test_a_change_to_what_the_head_read_starts_it_again(lab, change, reason):
    files = {
        "settings": "old",
        "site-packages/reads.py": "with open('settings') as file: RANK = file.read()",
        "tool.py": "VALUE = 1",
        "train.py": script(f"""
            import os, heavy, tool, reads
            print("first", tool.VALUE, reads.RANK)
            if os.system("test $TORCHELASTIC_RESTART_COUNT = 0") == 0:
                os.system({change!r})
            """),
    }
    cold = lab.run(files, warm_start=False)
    lab.shell.run("rm", "-f", "reads.py", "site-packages/new.py")
    warm = lab.run(files)
    assert warm.stdout == cold.stdout
    assert re.search(f"starts cold: .*{reason}", warm.stderr)
    assert lab.imports() == 2


@pytest.mark.parametrize(
    ("library", "reason"),
    [
        ("import socket; kept = socket.socket()", "leave socket:"),
        ("kept = open('train.py')", "train.py open"),
        ("import mmap; kept = mmap.mmap(-1, 1)", "map shared memory"),
        ("import subprocess; kept = subprocess.Popen(['sleep', '99'])", "leave a process running"),
        ("import signal; signal.alarm(999)", "set a timer"),
        ("import os; kept = (lambda: dict(os.environ.items()))()", "a copy of the environment"),
        (
            "from ctypes import *; c = CDLL(None)\n"
            "c.pthread_create(byref(c_ulong()), 0, c.pause, 0)",
            "leave a thread running",
        ),
    ],
)
def test_a_head_that_cannot_be_copied_runs_once_an_attempt(lab, library, reason):
    lab.library("holds", library)
    warm = lab.compare({"train.py": script("import heavy, holds\nprint(1)")}, imports=ATTEMPTS)
    assert len(re.findall(f"starts cold: .*{reason}", warm.stderr)) >= 1


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("echo shell; python train.py", "only a plain"),
        ("python -E train.py", "only a plain"),
        ("./python train.py", "./python is a script"),
    ],
)
def test_other_commands_start_cold(lab, command, reason):
    files = {
        "python": '#!/bin/sh\necho shim\nexec python3 "$@"',
        "train.py": script("import os\nprint(os.listdir('/proc/self/fd'))"),
    }
    assert lab.compare(files, command, imports=0).stderr.count(f"starts cold: {reason}") == 1


WAITS = """
import os, signal, heavy
print("waiting", os.getpid())
signal.pause()
"""


class Waiting:
    def __init__(self, lab, ranks=1, **config):
        lab.write({"train.py": WAITS})
        self.ranks, self.starts = ranks, 1
        self.process = lab.start(ranks=ranks, **{"max_restarts": 99, **config})
        self.process.wait_for_output("waiting", count=ranks)

    def worker(self):
        return int(re.findall(r"waiting (\d+)", self.process.stdout)[-1])

    def paused(self):
        def found():
            pids = running(self.process.pid, "dettrain-paused")
            return pids if len(pids) == self.ranks else None

        return wait_until(found, "a paused process for each rank")

    def restart(self):
        os.kill(self.worker(), signal.SIGKILL)
        self.starts += 1
        self.process.wait_for_output("waiting", count=self.ranks * self.starts)


def test_a_paused_process_may_die_without_harm(lab):
    run = Waiting(lab)
    run.restart()
    [paused] = run.paused()
    os.kill(paused, signal.SIGKILL)
    wait_until(lambda: not stat_fields(paused), "it to be reaped")
    run.restart()
    assert run.process.stderr.count("killed by signal SIGKILL") == 2
    assert "starts cold: its paused process has died" in run.process.stderr
    run.restart()
    assert lab.imports() == 2


def test_a_paused_process_that_dies_while_it_is_asked(lab):
    run = Waiting(lab)
    [paused] = run.paused()
    os.kill(paused, signal.SIGSTOP)
    os.kill(run.worker(), signal.SIGKILL)
    run.process.wait_for_output("killed by signal SIGKILL")
    os.kill(paused, signal.SIGKILL)
    run.process.wait_for_output("waiting", count=2)
    assert lab.imports() == 2


def test_signals_to_the_whole_job_leave_paused_processes_alone(lab):
    run = Waiting(lab)
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT, signal.SIGHUP):
        os.kill(*run.paused(), number)
    run.restart()
    assert lab.imports() == 1


def test_a_fork_prints_its_stack_when_asked(lab):
    run = Waiting(lab)
    run.restart()
    os.kill(run.worker(), signal.SIGRTMIN + 9)
    run.process.wait_for_output('train.py", line')


def test_restarts_leave_nothing_to_pile_up(lab):
    def footprint():
        return [len(os.listdir(f"/proc/{pid}/fd")) for pid in sorted(run.paused())]

    run = Waiting(lab, ranks=2)
    run.restart()
    before = footprint()
    for _ in range(20):
        run.restart()
    wait_until(lambda: footprint() <= before, "the descriptors to be closed")
    assert len(running(run.process.pid, "python")) == lab.imports() == 2
    everyone = descendants(run.process.pid)
    run.process.send_signal(signal.SIGTERM)
    run.process.wait(75)
    assert not [pid for pid in everyone if read_proc(pid, "cmdline") != [""]]


def test_nothing_is_paused_for_a_run_that_never_restarts(lab):
    run = Waiting(lab, max_restarts=0)
    assert len(descendants(run.process.pid)) == 2


def test_a_head_that_takes_too_much_memory_is_not_kept(lab):
    # The bound is a share of the node's memory, so the node is made to seem small.
    lab.library("small", "import os\nos.sysconf = lambda name: 4096 if 'SIZE' in name else 100")
    warm = lab.compare({"train.py": script("import heavy, small\nprint(1)")}, imports=ATTEMPTS)
    assert "MiB may be kept paused" in warm.stderr


# The parts of torch that warm starts know about.
TORCH = {
    "site-packages/torch/__init__.py": """
        import importlib
        def compile(): ...
        def __getattr__(name):
            if name != "_dynamo":
                raise AttributeError(name)
            return importlib.import_module("torch._dynamo")
        """,
    "site-packages/torch/_dynamo.py": """
        import os, warnings, heavy
        MODE = os.environ.get("MODE")
        os.environ["CACHE"] = "made"
        warnings.filterwarnings("ignore", "dynamo")
        """,
}
USES_DYNAMO = """
    import os, sys, warnings, torch
    def state():
        print("heavy" in sys.modules, "_dynamo" in vars(torch), os.getenv("CACHE"))
        print(warnings.filters)
    state()
    {setting}
    torch.compile()
    print(torch._dynamo.MODE, torch._dynamo.__spec__.origin, type(torch._dynamo.__spec__.loader))
    state()
    """


def test_dynamo_is_loaded_ahead_but_hidden(lab):
    lab.compare({**TORCH, "train.py": script(USES_DYNAMO.format(setting=""))})


def test_dynamo_is_not_loaded_ahead_of_its_settings(lab):
    text = USES_DYNAMO.format(setting="os.environ.update(MODE='set')")
    lab.compare({**TORCH, "train.py": script(text)}, imports=ATTEMPTS)


def test_dynamo_loaded_ahead_is_not_used_if_its_settings_change_unforeseen(lab):
    text = USES_DYNAMO.format(setting="os.environ['MODE'] = 'set'")
    warm = lab.run({**TORCH, "train.py": script(text)})
    assert re.findall(r"^(\w+) /", warm.stdout, re.MULTILINE) == ["set"] * ATTEMPTS
    assert warm.stderr.count("\ndettrain: the script starts over, cold: it sets MODE") == 1


def test_no_rank_dials_a_store_that_is_not_listening(lab):
    files = {
        "site-packages/torch/__init__.py": "",
        "site-packages/torch/distributed/__init__.py": "",
        "site-packages/torch/distributed/rendezvous.py": """
            import socket
            def _create_c10d_store(host, port, rank):
                return (socket.create_connection if rank else socket.create_server)((host, port))
            """,
        "train.py": script("""
            import os, sys, time
            from torch.distributed import rendezvous
            rank, port = int(os.environ["RANK"]), int(os.environ["MASTER_PORT"])
            tries = []
            def count(event, _):
                if event == "socket.connect" and tries.append(1) is None and len(tries) == 2:
                    os.mkdir(f"refused{port}")
            sys.addaudithook(count)
            while rank == 0 and not os.path.exists(f"refused{port}"):
                time.sleep(0.002)
            store = rendezvous._create_c10d_store(os.environ["MASTER_ADDR"], port, rank)
            print("met")
            """),
    }
    assert lab.compare(files, ranks=2, imports=0).stdout.count("met") == 2 * ATTEMPTS
