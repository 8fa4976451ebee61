"""Retention, other places for checkpoints, and starting from another run's."""

import json
import shutil
import socket
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from support.waiting import wait_until

ACCESS_KEY, SECRET_KEY = "an-access-key", "a-secret-key"


@pytest.fixture
def counter(dettrain, worker):
    def config(extra, **hparams):
        return dettrain.config(
            {"command": [worker("counter")], "hyperparameters": hparams, **extra}
        )

    return config


def steps(dettrain, run="run"):
    return [row["step"] for row in dettrain.checkpoints(run)]


def test_an_unfinished_trial_keeps_two_and_nothing_of_the_users_is_removed(
    dettrain, shell, counter
):
    keep_none = {"checkpoint_storage": {"save_trial_latest": 0, "save_trial_best": 0}}
    config = counter(keep_none, steps=12, save_every=3, wait_at=4)
    shell.write("hold", "")
    process = dettrain.start(config, "-o", "run")
    process.wait_for_output("waiting")
    [first] = wait_until(lambda: dettrain.checkpoints("run"), "a checkpoint")
    assert dettrain.status("run")["trials"][0]["checkpoint"]["step"] == 3
    notes = shell.write(f"{first['path']}/notes.txt", "mine")
    process.send_signal(15)
    process.wait(75)
    assert steps(dettrain) == [3, 4]
    (shell.cwd / "hold").unlink()
    dettrain.run(config, "-o", "run")
    assert steps(dettrain) == []
    assert [path for path in shell.cwd.glob("run/checkpoints/**/*") if path.is_file()] == [notes]


@pytest.mark.parametrize(
    "storage",
    [
        {"type": "shared_fs", "host_path": "big", "storage_path": "disk"},
        {"type": "directory", "container_path": "big/disk"},
    ],
)
def test_checkpoints_on_another_file_system_outlive_the_run(dettrain, shell, counter, storage):
    dettrain.run(counter({"checkpoint_storage": storage}), "-o", "run")
    path = Path(dettrain.run("checkpoints", "run", "--latest", "--verify").stdout.strip())
    shutil.rmtree(shell.cwd / "run")
    assert path.is_relative_to(shell.cwd / "big/disk")
    assert load_file(path / "rank-0.safetensors")["sum"] == 55


@pytest.mark.parametrize(
    ("storage", "complaint"),
    [
        ({"bucket": "b"}, "needs checkpoint_storage.type"),
        ({"type": "s3"}, "needs bucket"),
        ({"type": "gcs", "bucket": "b", "secret_key": SECRET_KEY}, "does not go with the type gcs"),
        ({"type": "s3", "bucket": "b", "prefix": "a/../b"}, "must not contain .."),
    ],
)
def test_storage_keys_must_fit_together(dettrain, counter, storage, complaint):
    stderr = dettrain.run("check", counter({"checkpoint_storage": storage}), status=2).stderr
    assert complaint in stderr
    assert SECRET_KEY not in stderr


def test_missing_checkpoints_stop_the_run_until_they_are_back(dettrain, shell, counter):
    dettrain.run(counter({}, steps=6), "-o", "run")
    (shell.cwd / "run/checkpoints/1").rename(shell.cwd / "elsewhere")
    longer = (counter({}, steps=10), "-o", "run", "--accept-changes")
    assert "no checkpoint is usable" in dettrain.run(*longer, status=1).stderr
    (shell.cwd / "elsewhere").rename(shell.cwd / "run/checkpoints/1")
    assert dettrain.run(*longer).stdout == "from 6\nat 10 sum 55\n"


@pytest.mark.parametrize("by", ["path", "uuid", "trial"])
def test_a_trial_starts_from_another_runs_state(dettrain, shell, counter, by):
    dettrain.run(counter({}), "-o", "old")
    [source] = dettrain.checkpoints("old", "--latest")
    searcher = {"source_trial_id": 1, "source_run": "old"}
    if by != "trial":
        searcher = {"source_checkpoint_uuid": source[by]}
    config = counter({"searcher": searcher, "max_restarts": 0}, steps=3, save_every=3, die_at=2)
    dettrain.run(config, "-o", "new", status=1)
    shutil.rmtree(shell.cwd / "old")
    assert dettrain.run(config, "-o", "new").stdout == "from 0\nat 3 sum 61\n"
    assert "searcher's source" in dettrain.run(config, "-o", "other", status=2).stderr


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class ObjectStore:
    """SeaweedFS, on loopback."""

    def __init__(self, shell):
        self._shell = shell
        self._ports = free_ports(8)
        self.endpoint = f"http://127.0.0.1:{self._ports[6]}"

    def start(self):
        keys = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
        identity = {
            "name": "test",
            "credentials": [keys],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        self._shell.write("weed/s3.json", json.dumps({"identities": [identity]}))
        names = [
            f"{part}.port{kind}"
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        ]
        self._shell.start(
            *("weed", "server", "-dir=weed", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"),
            *("-s3.config=weed/s3.json", "-master.volumeSizeLimitMB=64", "-volume.max=100"),
            *("-master.telemetry=false", "-s3.port.iceberg=0"),
            *(f"-{name}={port}" for name, port in zip(names, self._ports, strict=True)),
            env={"HOME": str(self._shell.cwd / "weed")},
        )

    def download(self, path, target):
        options = {
            "ENDPOINT": self.endpoint,
            "ACCESS_KEY_ID": ACCESS_KEY,
            "SECRET_ACCESS_KEY": SECRET_KEY,
        }
        env = {
            f"RCLONE_S3_{name}": value for name, value in {**options, "PROVIDER": "Other"}.items()
        }
        self._shell.run("rclone", "copy", f":s3:{path}", target, env={**env, "AWS_CA_BUNDLE": None})


@pytest.mark.slow
def test_uploads_outlast_an_outage_and_keep_their_secrets(dettrain, shell, counter):
    store = ObjectStore(shell)
    storage = {"type": "s3", "bucket": "runs", "prefix": "a/b", "endpoint_url": store.endpoint}
    storage |= {"access_key": ACCESS_KEY, "save_trial_best": 0}
    config = counter({"checkpoint_storage": storage}, steps=9, save_every=3, wait_at=4)
    start = (config, "-o", "run", "--set", f"checkpoint_storage.secret_key={SECRET_KEY}")
    shell.write("hold", "")
    process = dettrain.start(*start)
    process.wait_for_output("an upload failed")
    (shell.cwd / "hold").unlink()
    assert "not uploaded" in process.wait(75).stderr
    assert (steps(dettrain)[0], steps(dettrain)[-1]) == (3, 9)

    store.start()
    wait_until(lambda: dettrain.run(*start, status=None).status == 0, "the uploads")
    assert [(row["step"], row["uploaded"]) for row in dettrain.checkpoints("run")] == [(9, True)]
    store.download("runs/a/b", "copy")
    [copy] = (shell.cwd / "copy").iterdir()
    assert len(list(copy.glob("checkpoints/1/*"))) == 1
    assert [row["intact"] for row in dettrain.checkpoints(copy, "--verify")] == [True]
    assert dettrain.metrics(copy) == dettrain.metrics("run")
    assert dettrain.run("logs", copy).stdout == dettrain.run("logs", "run").stdout
    assert not (copy / "key").exists()
    written = [path.read_bytes() for path in shell.cwd.glob("run/**/*") if path.is_file()]
    assert SECRET_KEY.encode() not in b"".join([*written, process.stderr.encode()])
