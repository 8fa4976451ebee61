"""Unchanged programs: roles, setup, their own checkpoints, verdicts and logs."""

import signal
from pathlib import Path

import pytest

from support.waiting import wait_until


def lines(process):
    return sorted(process.stdout.splitlines())


def test_roles_form_one_world(dettrain):
    report = "echo {} $ROLE_NAME $ROLE_RANK/$ROLE_WORLD_SIZE $RANK/$WORLD_SIZE"
    roles = [
        {"name": "actor", "command": report.format("acts")},
        {"name": "learner", "command": report.format("learns"), "slots": 1},
    ]
    config = dettrain.config({"roles": roles, "resources": {"slots_per_node": 3}})
    assert lines(dettrain.run(config)) == [
        "[0] acts actor 0/2 0/3",
        "[1] acts actor 1/2 1/3",
        "[2] learns learner 0/1 2/3",
    ]
    too_few = dettrain.run(config, "--set", "resources.slots_per_node=1", status=2)
    assert "roles need more slots" in too_few.stderr


def test_setup_runs_once_on_each_node_before_any_worker(dettrain, slurm):
    config = dettrain.config({"setup": "hostname >> /tmp/set-up", "command": "cat /tmp/set-up"})
    srun = ("srun", "-N2", "--ntasks-per-node=2", "dettrain", config)
    assert lines(slurm.run(*srun)) == ["[0] n1", "[1] n1", "[2] n2", "[3] n2"]
    slurm.wait_until_idle()
    failed = slurm.run(*srun, "--set", "setup=echo no; test $(hostname) = n1", status=1)
    assert "setup failed on n2: exit code 1" in failed.stderr
    assert set(lines(failed)) == {"[setup] no"}


ONE_FILE = """
import os, sys, time
from pathlib import Path
file, copies = Path("ckpt.pt"), Path("run/checkpoints/1/own")
step = int(file.read_text().removesuffix(" whole")) if "--resume" in sys.argv else 0
print("from", step)
while step < 4:
    step += 1
    with file.open("w") as out:
        if step == 3 and not os.path.exists("torn"):
            Path("torn").touch()
            out.write("3 wh")
            out.flush()
            os.kill(os.getpid(), 9)
        out.write(f"{step} whole")
    while not any(path.read_text() == f"{step} whole" for path in copies.glob("*")):
        time.sleep(0.01)
    while f"{step} whole" not in map(Path.read_text, listed()):
        time.sleep(0.01)
"""

LISTED = """
import json, subprocess
def listed():
    rows = subprocess.check_output(["dettrain", "checkpoints", "run", "--json"]).splitlines()
    return [Path(row["path"]) for row in map(json.loads, rows) if row["kind"] == "copy"][-1:]
"""


def test_a_file_that_was_torn_in_place_gives_way_to_its_previous_version(dettrain, shell):
    shell.write("train.py", LISTED + ONE_FILE)
    config = dettrain.config(
        {"command": "python train.py", "resume": {"from": "ckpt.pt", "args": ["--resume"]}}
    )
    process = dettrain.run(config, "-o", "run")
    assert process.stdout.split("\n") == ["from 0", "from 2", ""]
    rows = {row["kind"]: Path(row["path"]).read_text() for row in dettrain.checkpoints("run")}
    assert rows == {"set_aside": "3 wh", "copy": "4 whole", "own": "4 whole"}


NUMBERED = """#!/bin/sh
step=0
if [ "$2" = --from ]; then step=$(cat "$3/state") || exit 1; fi
echo "from $step"
[ -e broken ] && exit 1
while [ "$step" -lt 11 ]; do
    step=$((step + 1))
    mkdir "$1/checkpoint-$step"
    if [ "$step" = 10 ] && mkdir torn; then exit 1; fi
    echo "$step" > "$1/checkpoint-$step/state"
done
"""


@pytest.fixture
def numbered(dettrain, shell):
    shell.write("train", NUMBERED)
    resume = {"from": "{{trial_dir}}/checkpoint-*", "args": ["--from", "{{checkpoint}}"]}
    return dettrain.config({"command": "true && ./train {{trial_dir}}", "resume": resume})


def test_an_unfinished_numbered_directory_is_set_aside(dettrain, numbered):
    assert dettrain.run(numbered, "-o", "run [1]").stdout == "from 0\nfrom 9\n"
    rows = dettrain.checkpoints("run [1]")
    assert [row["step"] for row in rows if row["kind"] == "own"] == list(range(1, 12))
    [aside] = [row for row in rows if row["kind"] == "set_aside"]
    assert (aside["step"], Path(aside["path"]).is_dir()) == (10, True)
    assert dettrain.checkpoints("run [1]", "--latest")[0]["step"] == 11


def test_a_program_that_fails_on_any_checkpoint_does_not_lose_them(dettrain, shell, numbered):
    for step in (1, 2, 3):
        shell.write(f"out/checkpoint-{step}/state", str(step))
    shell.write("broken", "")
    settings = ("--set", "resume.from=out/checkpoint-*", "--set", "max_restarts=3")
    process = dettrain.run(numbered, "-o", "run", *settings, status=1)
    assert " ".join(process.stdout.split()) == "from 3 from 2 from 3 from 2"
    (shell.cwd / "broken").unlink()
    assert dettrain.run(numbered, "-o", "run", *settings, status=None).stdout.startswith("from 3")


def test_arguments_for_a_pipeline_need_a_place(dettrain):
    resume = {"from": "x", "args": ["--resume"]}
    config = dettrain.config({"command": "python train.py | tee log", "resume": resume})
    assert '"$@"' in dettrain.run("check", config, status=2).stderr


def test_a_change_of_code_is_recorded_and_said(dettrain, shell):
    shell.write("train.sh", "exit 1\n")
    identity = ("-c", "user.name=a", "-c", "user.email=a@example.invalid")
    for words in (["init"], ["add", "train.sh"], [*identity, "commit", "-m", "x"]):
        shell.run("git", *words)
    config = dettrain.config({"command": "sh train.sh", "max_restarts": 1})
    assert "other code" not in dettrain.run(config, "-o", "run", status=1).stderr
    shell.write("train.sh", "exit 0\n")
    assert "uncommitted changes was none" in dettrain.run(config, "-o", "run").stderr
    code = dettrain.status("run")["trials"][0]["code"]
    assert code["commit"] == shell.run("git", "rev-parse", "HEAD").stdout.strip()
    assert code["changes"]
    assert "/sh" in code["interpreter"]


CULPRIT = """
import atexit, os, socket, sys, time
rank = int(os.environ["RANK"])
if rank == 1:
    server = socket.create_server(("", 0))
    with open("port.draft", "w") as out:
        print(socket.gethostname(), server.getsockname()[1], file=out)
    os.rename("port.draft", "port")
    peer, _ = server.accept()
    if sys.argv[1] == "kill":
        os.kill(os.getpid(), 9)
    atexit.register(lambda: (peer.close(), time.sleep(1000)))
    raise RuntimeError("the real cause")
while not os.path.exists("port") or rank > 1:
    time.sleep(0.01)
host, port = open("port").read().split()
socket.create_connection((host, int(port))).recv(1)
sys.exit("Connection closed by peer")
"""


@pytest.mark.parametrize(
    ("how", "reason", "words"),
    [("kill", "SIGKILL", None), ("linger", "raised an exception", "the real cause")],
)
def test_the_verdict_names_the_cause_and_not_its_victims(
    dettrain, shell, slurm, how, reason, words
):
    shell.write("train.py", CULPRIT)
    config = dettrain.config({"command": f"/usr/bin/python3 train.py {how}"})
    process = slurm.run("srun", "-N4", "dettrain", config, "-o", "run", status=1)
    failure = dettrain.status("run")["trials"][0]["failure"]
    assert (failure["rank"], failure["host"]) == (1, "n2")
    assert reason in failure["reason"]
    assert process.stderr.count("failed: rank 1 on n2") == 1
    assert "2-3 ended by dettrain" in process.stderr
    if words:
        assert failure["stderr"].endswith(words)
        assert "rank 0 lost the connection" in process.stderr


def test_the_verdict_says_when_memory_ran_out(dettrain):
    config = dettrain.config({"command": ["python", "-c", "bytearray(1 << 60)"]})
    assert "exit code 1; out of memory\n    | Traceback" in dettrain.run(config, status=1).stderr


def test_logs_filter_and_follow(dettrain, shell):
    command = "echo out $RANK; while [ ! -e go ]; do sleep 0.01; done; "
    command += "printf '\\r1%%\\r2%%\\n\\377\\0\\n' >&2"
    config = dettrain.config({"command": command, "resources": {"slots_per_node": 2}})
    process = dettrain.start(config, "-o", "run")
    process.wait_for_output("out", count=2)
    follower = dettrain.start("logs", "run", "--rank", "1", "-f")
    follower.wait_for_output("out 1")
    shell.write("go", "")
    assert "\r[1] 1%\r[1] 2%\n[1] \ufffd\0\n" in process.wait().stderr
    assert follower.wait().stdout == "out 1\n\r1%\r2%\n\ufffd\0\n"
    assert {"[0] out 0", "[1] out 1"} < set(lines(dettrain.run("logs", "run", "--trial", "1")))
    assert "no trial 2" in dettrain.run("logs", "run", "--trial", "2", status=2).stderr


def test_a_console_that_blocks_holds_up_nothing_and_loses_nothing(dettrain, shell):
    config = dettrain.config({"command": "seq 300000", "timeouts": {"shutdown": 0.1}})
    reader = "while [ ! -e go ]; do sleep 0.01; done; wc -l"
    process = shell.start("sh", "-c", f"dettrain {config} -o run | ({reader})")
    wait_until((shell.cwd / "run/key").exists, "the run")
    wait_until(lambda: dettrain.status("run")["state"] == "completed", "its end")
    wait_until(lambda: dettrain.run("logs", "run").stdout.count("\n") == 300000, "the logs")
    shell.write("go", "")
    assert process.wait().stdout.strip() == "300000"


def test_debug_prints_stacks_without_harm(dettrain, shell):
    shell.write(
        "train.py", "import time\ndef deep_in_thought():\n    time.sleep(1000)\ndeep_in_thought()\n"
    )
    process = dettrain.start(dettrain.config({"command": "python train.py", "debug": True}))
    process.wait_for_output("in deep_in_thought")
    process.wait_for_output("stack of process")
    process.send_signal(signal.SIGTERM)
    process.wait(75)
