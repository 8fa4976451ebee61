"""dettrain launch on one node: its flags, and the same results as torchrun."""

import json
import os
import re
import signal
import socket
import subprocess
import sys

import pytest

from support.places import PLACE, assert_reduced, world

TORCHRUN = (sys.executable, "-m", "torch.distributed.run")
DETTRAIN = ("dettrain", "launch")

OBSERVER = """\
import json, os, sys
rank, restarts = os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]
with open(f"{sys.argv[1]}-{restarts}-{rank}.json", "w") as file:
    json.dump({"argv": sys.argv[2:], "env": dict(os.environ), "path": sys.path[0]}, file)
for stream in ("stdout", "stderr"):
    getattr(sys, stream).write(f"said {rank} to {stream}, apple\\nsaid {rank} again\\n")
"""

RECORDED = """\
import os, signal
from torch.distributed.elastic.multiprocessing.errors import record

@record
def main():
    if os.environ["RANK"] == "1":
        raise ValueError("bad batch")
    signal.pause()

main()
"""


def shell_command(script):
    return ("--no-python", "sh", "-c", script)


def printed(run):
    return sorted(re.sub(r"^\[\d+\] ", "", line) for line in run.stdout.splitlines())


def files_under(log_dir):
    (own,) = log_dir.iterdir()
    return {
        str(path.relative_to(own)): path.is_file() and sorted(path.read_text().splitlines())
        for path in own.rglob("*")
    }


def test_every_flag_of_torchrun_is_taken_in_every_spelling(dettrain):
    from torch.distributed.run import get_args_parser

    unusual = {"help": None, "print_completion": "bash", "logs_specs": "default"}
    unusual |= {"master_port": "29501", "nnodes": "1", "shutdown_timeout": "3", "log_dir": "logs"}
    unusual |= {"rdzv_backend": "c10d", "rdzv_conf": "timeout=9", "nproc_per_node": "1"}
    for action in get_args_parser()._actions:
        value = unusual.get(action.dest, action.choices[0] if action.choices else "0")
        for spelling in action.option_strings:
            given = [spelling] if action.nargs == 0 else [spelling, value]
            dettrain.run("launch", *given, "true", env={"PYTHON_EXEC": "true"})


def test_workers_see_and_write_what_they_would_under_torchrun(shell, tmp_path):
    shell.write("code/observer.py", OBSERVER)
    flags = ["--nproc_per_node", 3, "--rdzv-backend=c10d", "--rdzv_endpoint", "127.0.0.1:0"]
    flags += ["--rdzv-id", "job7", "--local-addr=127.0.0.1", "--max-r", 2, "-r0:1,2:3"]
    flags += ["--tee", "0:2,1:3,2:1", "--local-ranks-filter", "0,1"]
    flags += ["--duplicate-stdout-filters", "pear,t,, apple", "--duplicate-stderr-filters=again"]
    arguments = ["{{x}}", "${local_rank}", "$local_rank.$$.$HOME", "", "a b", "--tee", "é\udcff"]
    seen, consoles = {}, {}
    for name, launcher in (("theirs", TORCHRUN), ("ours", DETTRAIN)):
        command = (*launcher, *flags, f"--log-dir=logs/{name}", "code/observer.py", name)
        run = shell.run(*command, *arguments, env={"PET_ROLE": "actor", "OMP_NUM_THREADS": None})
        seen[name] = [json.loads(p.read_text()) for p in sorted(tmp_path.glob(f"{name}-*.json"))]
        consoles[name] = [sorted(re.findall(".*said.*", text)) for text in (run.stdout, run.stderr)]

    assert consoles["ours"] == consoles["theirs"]
    assert files_under(tmp_path / "logs/ours") == files_under(tmp_path / "logs/theirs")
    assert len(seen["theirs"]) == 3
    for ours, theirs in zip(seen["ours"], seen["theirs"], strict=True):
        assert (ours["argv"], ours["path"]) == (theirs["argv"], theirs["path"])
        for env in (ours["env"], theirs["env"]):
            env["MASTER_PORT"] = env["MASTER_PORT"].isdigit()
            env["TORCHELASTIC_USE_AGENT_STORE"] = env["TORCHELASTIC_USE_AGENT_STORE"].istitle()
            env["TORCHELASTIC_ERROR_FILE"] = env["TORCHELASTIC_ERROR_FILE"].partition("/attempt")[2]
        added = {name: value for name, value in theirs["env"].items() if name not in shell.env}
        added.pop("TORCHINDUCTOR_CACHE_DIR", None)  # importing torch sets it
        assert {name: ours["env"].get(name) for name in added} == added


def test_a_recorded_error_is_passed_up_as_by_torchrun(shell, tmp_path):
    shell.write("recorded.py", RECORDED)
    errors = []
    for name, launcher in (("theirs", TORCHRUN), ("ours", DETTRAIN)):
        flags = ("--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--log-dir", name)
        env = {"TORCHELASTIC_ERROR_FILE": f"{name}.json"}
        shell.run(*launcher, *flags, "recorded.py", env=env, status=1)
        assert "attempt_0/1/error.json" in files_under(tmp_path / name)
        message = json.loads((tmp_path / f"{name}.json").read_text())["message"]
        errors.append((message["message"], message["errorCode"], sorted(message["extraInfo"])))
    assert errors[0] == errors[1]


@pytest.mark.smoke
def test_the_command_line_wins_over_variables(dettrain):
    env = {"PET_NPROC_PER_NODE": "3", "PET_NO_PYTHON": "1", "PET_MODULE": "0", "PET_ROLE": "lost"}
    run = dettrain.run("launch", "--role=won", "--", "printenv", "ROLE_NAME", env=env)
    assert printed(run) == ["won"] * 3


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("code/main.py", "__main__ ['a'] True"),
        ("code/main.py --", "__main__ ['a'] True"),
        ("-m code.main", "__main__ ['a'] False"),
        ("-mt0 code.main", "__main__ ['a'] False"),
        ("--run-path --no-python code/main.py", "__main__ ['a'] False"),
    ],
)
def test_ways_to_name_the_program(shell, dettrain, flags, expected):
    shell.write("code/__init__.py", "")
    shell.write("code/main.py", "import sys; print(__name__, sys.argv[1:], 'code' in sys.path[0])")
    assert dettrain.run("launch", *flags.split(), "a").stdout == f"{expected}\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "usage: dettrain launch"),
        ("--nproc-per-nod3 2 x", "did you mean --nproc-per-node?"),
        ("--lr 0.1 x", "the script's own flags go after it"),
        ("--rdzv x", "--rdzv is ambiguous"),
        ("--nnodes --standalone x", "--nnodes needs a value"),
        ("--nnodes= x", "--nnodes is ''"),
        ("--nnodes 3:2 x", "--nnodes is '3:2'"),
        ("--nnodes 2 --standalone x", "--standalone means one node"),
        ("--nnodes 2 --node-rank 2 x", "--node-rank is 2"),
        ("--node-rank 1 x", "--node-rank is 1"),
        ("--nproc-per-node 0 x", "--nproc-per-node is '0'"),
        ("--nproc-per-node gpu x", "this task has no GPU"),
        ("--max-restarts -1 x", "--max-restarts is '-1'"),
        ("--standalone=1 x", "--standalone takes no value"),
        ("-m --no-python x", "cannot go with --no-python"),
        ("--tee 4 x", "--tee is '4'"),
        ("-r 1,2 x", "--redirects is '1,2'"),
        ("--local-ranks-filter 0,a x", "--local-ranks-filter is 'a'"),
        ("--rdzv-backend zeus x", "must be one of: static c10d"),
        ("--rdzv-endpoint localhost:99999 x", "port is 99999"),
        ("--rdzv-endpoint :29400 x", "must be HOST or HOST:PORT"),
        ("--rdzv-conf timeout x", "KEY=VALUE"),
        ("--rdzv-conf timeout=soon x", "timeout of --rdzv-conf is 'soon'"),
        ("--log-dir /dev/zero x", "cannot use /dev/zero as --log-dir"),
    ],
)
def test_mistakes_are_named(dettrain, tmp_path, words, cause):
    assert cause in dettrain.run("launch", *words.split(), status=2).stderr
    assert not list(tmp_path.iterdir())


def test_a_switch_in_a_variable_must_be_a_number(dettrain):
    run = dettrain.run("launch", "x", env={"PET_STANDALONE": "true"}, status=2)
    assert "PET_STANDALONE is 'true'" in run.stderr


def test_nothing_restarts_unless_asked(dettrain):
    run = dettrain.run("launch", *shell_command("echo ran; exit 3"), status=1)
    assert run.stdout == "ran\n"


def test_each_restart_has_its_own_logs(dettrain, tmp_path):
    script = "echo $TORCHELASTIC_RESTART_COUNT of $TORCHELASTIC_MAX_RESTARTS; exit 3"
    flags = ("--max-restarts=2", "--redirects=1", "--log-dir=logs")
    assert not dettrain.run("launch", *flags, *shell_command(script), status=1).stdout
    files = files_under(tmp_path / "logs")
    assert [files[f"attempt_{n}/0/stdout.log"] for n in range(3)] == [
        [f"{n} of 2"] for n in range(3)
    ]


def test_the_prefix_of_teed_lines_is_a_template(dettrain):
    flags = ("--tee=1", "--log-line-prefix-template", "${hostname}:$rank ${other} ")
    run = dettrain.run("launch", *flags, "--no-python", "echo", "hello")
    assert run.stdout == f"{socket.gethostname()}:0 ${{other}} hello\n"


def test_a_log_dir_of_dev_null_means_no_files(dettrain, tmp_path):
    script = shell_command('echo "[$TORCHELASTIC_ERROR_FILE]"')
    assert dettrain.run("launch", "--log-dir=/dev/null", "-r3", *script).stdout == "[]\n"
    assert not list(tmp_path.rglob("attempt_0"))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--nproc-per-node=gpu", ["0 4,GPU-b", "1 4,GPU-b"]),
        ("--nproc-per-node=auto --virtual-local-rank", ["0 4", "0 GPU-b"]),
        ("--nproc-per-node=1", ["0 4,GPU-b"]),
    ],
)
def test_workers_see_the_gpus_that_torchrun_would_show(dettrain, flags, expected):
    script = shell_command("echo $LOCAL_RANK $CUDA_VISIBLE_DEVICES")
    run = dettrain.run("launch", *flags.split(), *script, env={"CUDA_VISIBLE_DEVICES": "4,GPU-b"})
    assert printed(run) == expected


@pytest.mark.parametrize("count", ["cpu", "auto"])
def test_cpus_are_counted_by_the_affinity_mask(shell, count):
    core = max(os.sched_getaffinity(0))
    command = (*DETTRAIN, "--nproc-per-node", count, "--no-python", PLACE)
    run = shell.run("taskset", "--cpu-list", core, *command)
    assert [place.cores for place in world(run.stdout)] == [{core}]


@pytest.mark.parametrize(
    ("name", "flags"), [("INT", ""), ("QUIT", ""), ("USR2", "--signals-to-handle=SIGUSR2")]
)
def test_a_handled_signal_reaches_workers_unchanged(shell, dettrain, name, flags):
    shell.write(
        "wait.py",
        f"import signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIG{name}])\n"
        f"print('ready')\nprint('got', signal.sigwait([signal.SIG{name}]).name)\n",
    )
    run = dettrain.start("launch", *flags.split(), "wait.py")
    run.wait_for_output("ready")
    run.send_signal(signal.Signals[f"SIG{name}"])
    assert f"got SIG{name}" in run.wait(75).stdout


def test_a_worker_that_will_not_stop_is_killed_after_the_shutdown_timeout(dettrain):
    script = shell_command("trap '' TERM; echo ready; sleep inf")
    run = dettrain.start("launch", "--shutdown-timeout=0", *script)
    run.wait_for_output("ready")
    run.send_signal(signal.SIGTERM)
    run.wait(75)


def test_a_master_port_that_is_taken_does_no_harm(dettrain):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        run = dettrain.run(
            "launch", "--master-port", port, "--no-python", "printenv", "MASTER_PORT"
        )
    assert int(run.stdout) != port


def test_long_paths_work_and_the_temporary_directory_stays_empty(dettrain, worker, tmp_path):
    scratch, output = tmp_path / ("t" * 200), tmp_path / ("o" * 200)
    scratch.mkdir()
    flags = ("-o", output, "--nproc-per-node=2", "--tee=3", "--no-python")
    run = dettrain.run("launch", *flags, worker("allreduce"), env={"TMPDIR": str(scratch)})
    assert_reduced(run.stdout, 2)
    assert "attempt_0/1/stdout.log" in files_under(output / "launch")
    assert not list(scratch.iterdir())
    assert dettrain.status(output)["state"] == "completed"


def test_a_changed_command_can_take_the_advice_that_it_gets(dettrain):
    flags = ("launch", "-o", "run", "--no-python")
    dettrain.run(*flags, "false", status=1)
    assert "--accept-changes" in dettrain.run(*flags, "echo", "mended", status=2).stderr
    assert dettrain.run(*flags, "--accept-changes", "echo", "mended").stdout == "mended\n"


def test_bash_completes_the_flags(dettrain):
    script = dettrain.run("launch", "--print-completion", "bash").stdout + "complete -p dettrain"
    assert "--nproc-per-node" in subprocess.check_output(["bash", "-c", script], text=True)
