"""The run directory, workers' output, and the commands that read a run."""

import csv
import io
import stat
from pathlib import Path

import pytest


@pytest.fixture
def finished(dettrain, worker):
    config = dettrain.config(
        {
            "command": [worker("counter")],
            "hyperparameters": {"steps": 4},
            "environment": {"environment_variables": ["TOKEN=hunter2"]},
        }
    )
    dettrain.run(config, "-o", "run")
    dettrain.run(config, "-o", "run", "--set", "hyperparameters.steps=9", "--accept-changes")
    return "run"


def test_the_directory_is_private_and_holds_no_secret(shell, finished):
    run = shell.cwd / finished
    assert stat.S_IMODE(run.stat().st_mode) == 0o700
    assert stat.S_IMODE((run / "key").stat().st_mode) == 0o600
    assert not [
        path for path in run.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()
    ]


def test_the_best_and_the_latest_checkpoint_are_kept(dettrain, shell, finished):
    listed = dettrain.checkpoints(finished)
    assert [row["step"] for row in listed] == [4, 9]
    assert {Path(row["path"]) for row in listed} == set(shell.cwd.glob("run/checkpoints/1/*"))
    assert dettrain.run("checkpoints", finished, "--best").stdout == listed[0]["path"] + "\n"
    assert dettrain.run("checkpoints", finished, "--latest").stdout == listed[1]["path"] + "\n"


def test_metrics_in_each_form(dettrain, finished):
    rows = dettrain.metrics(finished)
    assert set(rows[0]) >= {"trial", "group", "step", "time", "metrics"}
    table = list(csv.DictReader(io.StringIO(dettrain.run("metrics", finished, "--csv").stdout)))
    assert len(table) == len(rows) == 18
    assert [table[-1][key] for key in ("group", "step", "sum", "validation_loss")] == [
        "validation",
        "9",
        "",
        "5.0",
    ]
    assert "sum=45" in dettrain.run("metrics", finished).stdout
    assert "completed" in dettrain.run("status", finished).stdout


@pytest.mark.parametrize("command", ["status", "metrics", "checkpoints"])
def test_reading_what_is_no_run(dettrain, command):
    assert "is not a run directory" in dettrain.run(command, ".", status=2).stderr
    assert "No such file" in dettrain.run(command, "absent", status=2).stderr


def test_a_directory_with_the_users_own_checkpoints_is_not_taken(dettrain, shell):
    shell.write("mine/checkpoints/model.pt", "")
    process = dettrain.run(dettrain.config({"command": "true"}), "-o", "mine", status=2)
    assert "not a run directory" in process.stderr
    assert [path.name for path in (shell.cwd / "mine").iterdir()] == ["checkpoints"]


def test_one_workers_output_is_as_it_wrote_it(dettrain):
    process = dettrain.run(dettrain.config({"command": "printf 'a\\rb\\nc'; echo d >&2"}))
    assert process.stdout == "a\rb\nc"
    assert "\nd\n" in process.stderr


def test_lines_of_several_workers_are_whole_and_tagged(dettrain, shell):
    script = shell.write(
        "talk.py",
        "import os\n"
        "for _ in range(20):\n"
        "    for _ in range(10):\n"
        "        os.write(1, os.environ['RANK'].encode() * 10000)\n"
        "    os.write(1, b'\\n')\n",
    )
    config = dettrain.config({"command": ["python", script], "resources": {"slots_per_node": 3}})
    lines = sorted(dettrain.run(config).stdout.splitlines())
    assert lines == [f"[{rank}] " + str(rank) * 100000 for rank in range(3) for _ in range(20)]


def test_a_test_run_is_short_local_and_leaves_nothing(dettrain, shell):
    config = dettrain.config("""
        command: dettrain-mlp
        searcher: {max_length: {epochs: 100000}}
        resources: {slots_per_trial: 64}
    """)
    (shell.cwd / "tmp").mkdir()
    process = dettrain.run(config, "--test", "-o", "run", env={"TMPDIR": "tmp"})
    assert "the test passed" in process.stderr
    assert {path.name for path in shell.cwd.rglob("*")} == {"exp.yaml", "tmp"}
