"""How saves get through memory to storage and back."""

import json
import os
import textwrap
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from support.build import SOURCE_DIR, WORKERS_DIR
from support.scripts import Scripts

MEGABYTE = 1 << 20


@pytest.fixture
def scripts(dettrain, shell):
    return Scripts(dettrain, shell)


def drafts(shell):
    return list(shell.cwd.glob("run/checkpoints/*/*.draft"))


def manual_example(page):
    return (SOURCE_DIR / "man" / page).read_text().split(".EX\n")[1].split(".EE\n")[0]


# Each attempt checks what comes back, and saves it again.
ROUND_TRIP = """
    import numpy
    from support.states import assert_same, fail_until_rerun
    def make(rank):
        common = {f"w{i}": numpy.arange(40_000.0 * (i + 1)) for i in range(6)}
        common |= {"small": numpy.ones(5), "statistic": numpy.full(5, rank)}
        return {"model": common, "own": numpy.full(20_000, rank), "rank": rank}
    if run.origin:
        assert_same(run.restore(), make(run.rank if run.rank < run.origin.ranks else 0))
        print("same")
    run.save(run.attempt, make(run.rank), replicated=run.hparams["replicated"])
    fail_until_rerun(run)
"""
WEIGHTS = [f"model.w{i}" for i in range(6)]


def assert_stored_once(stored, ranks):
    names = [name for tensors in stored.values() for name in tensors]
    assert [names.count(name) for name in WEIGHTS] == [1] * 6
    assert names.count("own") == names.count("model.statistic") == ranks


def test_tensors_that_prove_the_same_are_stored_once(scripts):
    settings = {"slots": 3, "replicated": False}
    assert scripts.run(ROUND_TRIP, status=1, **settings).stdout.count("same") == 3
    stored = scripts.stored()
    assert_stored_once(stored, 3)
    assert set(stored["rank-2"]) == {"own", "model.statistic"}
    assert scripts.run(ROUND_TRIP, **settings).stdout.count("same") == 3


@pytest.mark.parametrize("later_ranks", [1, 2, 3])
def test_replicated_tensors_are_divided_and_fit_any_rank_count(scripts, later_ranks):
    settings = {"replicated": ["model"]}
    first = scripts.run(ROUND_TRIP, slots=2, status=1, **settings)
    assert first.stdout.count("same") == 2 and "in memory" in first.stderr
    stored = scripts.stored()
    assert_stored_once(stored, 2)
    shares = [sum(map(len, stored[f"shared-{rank}"].values())) for rank in (0, 1)]
    assert sorted(shares) == [400_000, 440_000]
    assert (
        scripts.run(ROUND_TRIP, slots=later_ranks, **settings).stdout.count("same") == later_ranks
    )


def test_across_agents_too(shell, scripts):
    for run, replicated, source in (("a", False, "memory"), ("b", ["model"], "storage")):
        config = scripts.config(ROUND_TRIP, slots=2, replicated=replicated)
        launch = ("mpirun", "-n", 2, "--oversubscribe", "--bind-to", "none", "dettrain", config)
        process = shell.run(*launch, "-o", run, status=1)
        assert process.stdout.count("same") == 2 and f"in {source}" in process.stderr
        assert_stored_once(scripts.stored(run), 2)
        assert not list(shell.cwd.glob(f"{run}/checkpoints/1/*/.*"))
        assert shell.run(*launch, "-o", run).stdout.count("same") == 2


@pytest.mark.parametrize(("apart_from", "found_at"), [(1, 1), (2, 2), (3, 129)])
def test_a_false_claim_of_replication_is_found_and_mended(scripts, apart_from, found_at):
    source = """
        import numpy
        for step in range(1, 131):
            queue = numpy.zeros(10_000)
            queue[-1] = run.rank * (step >= run.hparams["apart_from"])
            run.save(step, {"queue": queue, "w": numpy.ones(10_000)}, replicated=True)
    """
    process = scripts.run(source, slots=2, apart_from=apart_from)
    assert process.stderr.count("declared replicated differ") == 1
    assert f"at step {found_at}, queue and 0 more" in process.stderr
    stored = scripts.stored()
    assert [stored[f"rank-{rank}"]["queue"][-1] for rank in (0, 1)] == [0, 1]


def test_replicated_tensors_of_different_shapes_are_refused(scripts):
    source = "run.save(1, {'w': bytes(50_000 + run.rank)}, replicated=True)"
    process = scripts.run(source, slots=2, extra={"max_restarts": 0}, status=1)
    assert "other names, types or shapes on rank 1" in process.stderr


@pytest.mark.parametrize("saves", [1, 9])
def test_a_rank_that_saves_alone_fails_the_trial(scripts, saves):
    source = """
        for step in range(run.hparams["saves"] if run.rank == 0 else 0):
            run.save(step, "alone")
    """
    process = scripts.start(source, slots=2, saves=saves).wait(1)
    assert "a save that rank 1 ended without; every rank must save" in process.stderr


def test_the_manuals_example_resumes_on_more_ranks(dettrain, shell, worker):
    example = manual_example("libdettrain.3").replace("<= 1000", "<= 100 * ranks")
    source = f"""
        #include <dettrain.h>
        #include <stdlib.h>
        #include <string.h>
        #define train(weights, rate) ++weights[0]
        int main(void) {{
            int ranks = atoi(getenv("WORLD_SIZE"));
            {example}
            return weights[0] != 100 * ranks ? 2 : ranks == 1;
        }}
    """
    program = worker(shell.write("example.c", source))
    for slots, status in ((1, 1), (2, 0)):
        settings = {"command": [program], "resources": {"slots_per_node": slots}}
        dettrain.run(dettrain.config({**settings, "max_restarts": 0}), "-o", "run", status=status)


def test_the_manuals_synopsis_trains_from_another_runs_weights(dettrain, scripts):
    head = "from unittest.mock import Mock\nmodel, train = Mock(state_dict=dict), lambda _: 0"
    source = manual_example("dettrain-python.3")
    scripts.run(source, head=head, run="old")
    [old] = dettrain.checkpoints("old")
    scripts.run(source, head=head, extra={"searcher": {"source_checkpoint_uuid": old["path"]}})
    assert len(dettrain.metrics("run")) == 1000


# Makes the agent's fsync of a checkpoint's tensors wait while the file "slow" exists.
SLOW_STORAGE = """
    #include <dlfcn.h>
    #include <stdio.h>
    #include <string.h>
    #include <unistd.h>

    int fsync(int fd)
    {
        char link[64], path[4096] = "";
        snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".draft/"))
            while (access("slow", F_OK) == 0)
                usleep(1000);
        return ((int (*)(int))dlsym(RTLD_NEXT, "fsync"))(fd);
    }
"""


@pytest.fixture
def slow_storage(shell):
    source = shell.write("slow.c", textwrap.dedent(SLOW_STORAGE))
    shell.run("cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", "slow.so", source, "-ldl")
    shell.write("slow", "")
    return {"LD_PRELOAD": str(shell.cwd / "slow.so")}


def test_stalled_storage_holds_up_neither_training_nor_a_restart(
    dettrain, shell, scripts, slow_storage
):
    source = """
        start = run.restore()[0] if run.origin else 0
        for step in range(start + 1, 101):
            run.save(step, (step, bytes([step]) * 100_000))
            run.barrier()
            if step == 50 and run.attempt == 1:
                os.kill(os.getpid(), 9)
        print("trained")
    """
    extra = {"checkpoint_storage": {"save_trial_latest": 100}}
    process = scripts.start(source, slots=2, extra=extra, env=slow_storage)
    process.wait_for_output("trained", count=2)
    assert "from step 50, in memory" in process.stderr and not dettrain.checkpoints("run")
    (shell.cwd / "slow").unlink()
    process.wait()
    steps = [row["step"] for row in dettrain.checkpoints("run", "--verify")]
    assert steps[0] == 1 and steps[-1] == 100 and len(steps) <= 3


DIRECTORY = """
    found = run.restore_directory()
    start = run.origin.step if found else 0
    if found:
        assert (found / f"ranks/{run.rank}/step").read_text() == str(start)
        print("from", start)
    for step in range(start + 1, 5):
        with run.save_directory(step, keep=step != 1) as path:
            (path / f"ranks/{run.rank}").mkdir(parents=True)
            (path / f"ranks/{run.rank}/step").write_text(str(step))
            run.barrier()
            if (step, run.attempt, run.rank) == (3, 1, 1):
                os.kill(os.getpid(), 9)
"""


def test_a_directory_counts_only_when_every_rank_has_committed(dettrain, shell, scripts):
    assert scripts.run(DIRECTORY, slots=2).stdout.count("from 2") == 2
    [last] = dettrain.checkpoints("run", "--verify")
    assert os.listdir(shell.cwd / "run/checkpoints/1") == [Path(last["path"]).name]
    Path(last["path"], "ranks/1/step").write_text("5")
    assert "ranks/1/step" in dettrain.run("checkpoints", "run", "--verify", status=1).stderr


def test_a_directory_that_an_error_left_is_removed(dettrain, shell, scripts):
    source = """
        import contextlib
        with contextlib.suppress(ZeroDivisionError), run.save_directory(1) as path:
            (path / "half").write_text(str(1 / 0))
        run.save(2, "whole")
    """
    scripts.run(source, slots=2)
    assert [row["step"] for row in dettrain.checkpoints("run", "--verify")] == [2]
    assert not drafts(shell)


def in_own_mounts(shell, setup, *command):
    """Starts the command where `setup` has mounted what it likes."""
    if shell.run("unshare", "--mount", "true", status=None).status:
        pytest.skip("needs mount namespaces")
    return shell.start("unshare", "--mount", "sh", "-ec", f'{setup}; exec "$@"', "sh", *command)


LIMIT_FILES = {
    "v1": ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"),
    "v2": ("memory.max", "memory.current"),
}


@pytest.mark.parametrize("version", LIMIT_FILES)
def test_short_of_memory_saves_go_straight_to_storage(dettrain, shell, scripts, version):
    """The job's cgroup is played by plain files, and its use of memory changes as it runs."""
    if (":memory:" if version == "v1" else "0::") not in Path("/proc/self/cgroup").read_text():
        version = "v2" if version == "v1" else "v1"
    limit, usage = (f"limits/{name}" for name in LIMIT_FILES[version])
    shell.write(limit, f"{1000 * MEGABYTE}\n")
    shell.write(usage, f"{990 * MEGABYTE}\n")
    source = """
        import numpy
        def buffers():
            return open("/proc/self/maps").read().count("dettrain-save")
        weights = numpy.arange(3_000_000.0)
        if run.origin:
            state = run.restore()
            assert (state["w"] == weights).all() and state["rank"] == run.rank
            assert not state["w"].flags.owndata
            print("mapped")
        run.save(run.attempt, {"w": weights, "v": weights[::-1], "rank": run.rank}, replicated=True)
        assert buffers() == 0
        run.barrier()
        if run.attempt == 1:
            os._exit(1)
        state["w"] += 1
        assert (state["w"] == weights + 1).all()
        open(run.hparams["usage"], "r+").write("0".ljust(20))
        run.save(3, {"w": weights})
        assert buffers() == 1
    """
    config = scripts.config(source, slots=2, usage=usage)
    setup = "mount --bind limits /sys/fs/cgroup"
    process = in_own_mounts(shell, setup, "dettrain", config, "-o", "run").wait()
    assert "rank 1 is short of memory" in process.stderr
    assert process.stdout.count("mapped") == 2 and "from step 1, in storage" in process.stderr
    assert scripts.stored()["rank-0"]["w"][-1] == 2_999_999
    assert not drafts(shell)


def test_a_full_disk_keeps_the_older_checkpoints(dettrain, shell, scripts):
    source = """
        run.save(1, bytes(1_000_000), keep=True)
        run.save(2, bytes(8_000_000))
    """
    config = scripts.config(source)
    script = f"dettrain {config} -o disk/run || echo status $?; cp -r disk/run run"
    process = in_own_mounts(
        shell, "mkdir disk; mount -t tmpfs -o size=4m x disk", "sh", "-c", script
    )
    assert "step 2 is not saved" in process.wait().stderr and "No space left" in process.stderr
    assert "status 1" in process.stdout
    assert [row["step"] for row in dettrain.checkpoints("run", "--verify")] == [1]


def test_another_runs_checkpoint_gives_weights_at_step_0(dettrain, scripts):
    scripts.run("run.save(7, {'w': bytes(50_000)}, replicated=True)", slots=2, run="old")
    source = """
        assert run.origin[:3] == (0, 2, True) and run.restore() == {"w": bytes(50_000)}
        print("warm")
    """
    [old] = dettrain.checkpoints("old")
    extra = {"searcher": {"source_checkpoint_uuid": old["path"]}}
    assert scripts.run(source, slots=3, extra=extra).stdout.count("warm") == 3


def test_from_c_with_a_copy_function_and_more_ranks(dettrain, worker):
    def run(slots):
        settings = {"command": [worker("replica")], "resources": {"slots_per_node": slots}}
        config = dettrain.config(settings)
        return dettrain.run(config, "-o", "run", status=1).stdout

    assert run(2).count("restored 4 tensors in order") == 2
    assert run(3).count("restored 4 tensors in order") == 3
    [last] = dettrain.checkpoints("run", "--latest")
    manifest = json.loads(Path(last["path"], "manifest.json").read_text())
    assert sum(entry["name"].startswith("shared-") for entry in manifest["files"]) == 3


@pytest.mark.parametrize("lent_bytes", [0, 150_001, 1_000_000])
def test_copies_from_a_device_keep_to_the_order_of_its_stream(dettrain, shell, scripts, lent_bytes):
    """The state changes on the stream before and after each save, long before the save has left."""
    driver = WORKERS_DIR / "lazy_cuda.c"
    shell.run("cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "cuda.so", driver)
    source = """
        import ctypes
        from dettrain import _library as c
        cuda = ctypes.CDLL("./cuda.so")
        device, lent = (ctypes.create_string_buffer(size) for size in (400_000, 1_000_000))
        fills = [bytes([step]) * len(device) for step in range(6)]
        def borrow(_, size):
            size[0] = min(size[0], run.hparams["lent_bytes"])
            return ctypes.addressof(lent)
        tensors = (c.Tensor * 4)(*(
            c.Tensor(b"t%d" % i, b"U8", 1, (100_000,), ctypes.addressof(device) + i * 100_000)
            for i in range(4)
        ))
        traits = bytes([c.ON_GPU | c.REPLICATED] * 3 + [c.ON_GPU])
        options = c.SaveOptions(c.SAVE_KEEP, traits, borrow=c.Borrow(borrow), side_stream=1)
        for step in range(1, 5):
            cuda.cuMemcpyDtoDAsync_v2(device, fills[step], ctypes.c_size_t(len(device)), None)
            c.check(c.library().save_with(run._handle, c.State(step, tensors, 4), options))
            cuda.cuMemcpyDtoDAsync_v2(device, fills[0], ctypes.c_size_t(len(device)), None)
            cuda.cuStreamSynchronize(None)
    """
    extra = {"checkpoint_storage": {"save_trial_latest": 4}, "max_restarts": 0}
    scripts.run(source, slots=2, extra=extra, lent_bytes=lent_bytes)
    checkpoints = dettrain.checkpoints("run", "--verify")
    assert [row["step"] for row in checkpoints] == [1, 2, 3, 4]
    for row in checkpoints:
        files = Path(row["path"]).glob("*.safetensors")
        tensors = [tensor for file in files for tensor in load_file(file).values()]
        assert len(tensors) == 4 and all((tensor == row["step"]).all() for tensor in tensors)
