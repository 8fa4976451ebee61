"""The Python package, without torch."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from support.build import SOURCE_DIR
from support.scripts import PACKAGE_PATH, Scripts


@pytest.fixture
def scripts(dettrain, shell):
    return Scripts(dettrain, shell)


@pytest.mark.smoke
def test_the_context_and_collectives(scripts):
    source = """
        assert (run.size, run.local_size, run.local_rank) == (3, 3, run.rank)
        assert (run.device, run.attempt, run.managed, run.origin) == ("cpu", 1, True, None)
        assert run.hparams == {"rate": 0.1, "layers": [1, 2]} and run.trial_dir.is_dir()
        assert dettrain.init() is run
        run.close()
        mine = {run.rank: ("x" * run.rank, b"\\0" * run.rank)}
        everyone = [{rank: ("x" * rank, b"\\0" * rank)} for rank in range(3)]
        assert run.allgather(mine) == run.allgather(mine, local=True) == everyone
        assert run.gather(mine) == (everyone if run.rank == 0 else None)
        assert run.broadcast([run.rank, run.seed]) == [0, run.seed]
        run.barrier()
        print("fine")
    """
    assert scripts.run(source, slots=3, rate=0.1, layers=[1, 2]).stdout.count("fine") == 3


ALONE = """
    import sys
    before = set(sys.modules)
    import dettrain
    assert not {"torch", "numpy"} & (set(sys.modules) - before)
    assert "libdettrain" not in open("/proc/self/maps").read()
    with dettrain.init() as run:
        assert (run.rank, run.size, run.hparams, run.managed) == (0, 1, {}, False)
        assert run.restore() is None and not run.should_stop() and run.allgather(3) == [3]
        run.report(1, {"loss": 0.5})
        run.save(1, {"a": b"bytes"})
        with run.save_directory(2) as path:
            (path / "file").write_text("x")
        assert not path.exists()
        print(sorted(run.shard(4, 4).batch(0)), dettrain.__file__)
"""


def test_under_plain_python_it_is_one_worker(shell):
    script = shell.write("alone.py", textwrap.dedent(ALONE))
    process = shell.run("python", script, env={"PYTHONPATH": PACKAGE_PATH})
    assert process.stdout.startswith("[0, 1, 2, 3] ")


def test_another_launchers_ranks_are_not_each_taken_for_the_only_one(shell):
    env = {"PYTHONPATH": PACKAGE_PATH, "WORLD_SIZE": "2"}
    process = shell.run("python", "-c", "import dettrain; dettrain.init()", env=env, status=1)
    assert "use dettrain launch" in process.stderr


def test_pip_installs_it_with_its_library(shell):
    """From a source distribution, which must therefore be complete."""
    shell.run("cp", "-r", "--parents", *(SOURCE_DIR / name for name in PACKAGED), ".")
    tree = shell.cwd / SOURCE_DIR.relative_to("/")
    build = "from setuptools import build_meta; build_meta.build_sdist('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tree, check=True, capture_output=True)
    pip = ("python", "-m", "pip", "install", "--no-build-isolation", "--no-index", "--no-cache-dir")
    shell.run(*pip, "--target", "site", *tree.glob("dist/*.tar.gz"), env={"CFLAGS": "-O0"})
    script = shell.write("alone.py", textwrap.dedent(ALONE))
    assert "/site/dettrain/" in shell.run("python", script, env={"PYTHONPATH": "site"}).stdout


PACKAGED = ("setup.py", "MANIFEST.in", "configure.ac", "pyproject.toml", "README", "COPYING", "src")


def test_the_binding_agrees_with_the_headers(shell, worker):
    structures = {
        **{name: name.lower() for name in ("Info", "Metric", "Tensor", "State", "Origin")},
        **{name: name.lower() for name in ("Shard", "Course", "Workload")},
        "SaveOptions": "save_options",
    }
    constants = ["GLOBAL", "LOCAL", "SAVE_KEEP", "FAILED", "BAD_INPUT", "INVALID_HPARAMS"]
    constants += ["TRAIN", "VALIDATE", "CHECKPOINT", "TERMINATE", "DIMS_MAX"]
    constants += ["TENSOR_REPLICATED", "TENSOR_ON_GPU", "TENSOR_INDIRECT"]
    claims = f"""
        import ctypes
        from dettrain import _library
        for name, tag in {structures}.items():
            kind, c = getattr(_library, name), "struct dettrain_" + tag
            print(f"sizeof({{c}}) == {{ctypes.sizeof(kind)}}")
            for field, _ in kind._fields_:
                print(f"offsetof({{c}}, {{field}}) == {{getattr(kind, field).offset}}")
        for name in {constants}:
            print(f"DETTRAIN_{{name}} == {{getattr(_library, name.removeprefix('TENSOR_'))}}")
    """
    found = shell.run("python", "-c", textwrap.dedent(claims), env={"PYTHONPATH": PACKAGE_PATH})
    lines = ["#include <dettrain/sequencer.h>", "#include <dettrain/shard.h>", "int main(void) {}"]
    lines += [f'_Static_assert({claim}, "");' for claim in found.stdout.splitlines()]
    assert len(lines) > 60
    assert worker(shell.write("layout.c", "\n".join(lines))).exists()


def test_reports_keep_their_order_and_values_through_a_kill(dettrain, scripts):
    """More than the ring holds, one that it cannot hold at all, and the last just before death."""
    source = """
        import numpy
        for step in range(1, 9001):
            run.report(step, {"a": step / 7, 'é"\\n': numpy.float32(0.5), "n": step})
        run.report(9001, {f"{index:040}": index for index in range(9000)}, group="wide")
        run.report(9002, {"nan": float("nan"), "low": float("-inf"), "small": 5e-324}, group="odd")
        os.kill(os.getpid(), 9)
    """
    scripts.run(source, extra={"max_restarts": 0}, status=1)
    *rows, wide, odd = dettrain.metrics("run")
    assert [row["metrics"] for row in rows] == [
        {"a": step / 7, 'é"\n': 0.5, "n": step} for step in range(1, 9001)
    ]
    assert (wide["group"], list(wide["metrics"].values())) == ("wide", list(range(9000)))
    assert odd["metrics"] == {"nan": "NaN", "low": "-Infinity", "small": 5e-324}


def test_iterations_go_on_from_the_save_in_memory_and_in_storage(dettrain, scripts):
    source = """
        from support.states import fail_until_rerun
        for step in range((run.restore() or 0) + 10, 70, 10):
            run.report(step, {"loss": 1})
            if step == 10 + 20 * run.attempt:
                fail_until_rerun(run)
            if step % 20 == 0:
                run.save(step, step)
    """
    assert "in memory" in scripts.run(source, status=1).stderr
    assert "in storage" in scripts.run(source).stderr
    assert [(row["step"], row["iteration"], row["host"]) for row in dettrain.metrics("run")] == [
        (10 * count, count, os.uname().nodename) for count in range(1, 7)
    ]


def test_bad_input_is_named_and_loses_nothing(dettrain, scripts):
    source = """
        import numpy
        run.save(1, "good")
        for attempt in (
            lambda: run.report(1, {"loss": "0.5"}),
            lambda: run.report(1, {"loss": numpy.zeros(2)}),
            lambda: run.report(1, {3: 0.5}),
            lambda: run.report(-1, {"loss": 0.5}),
            lambda: run.save(2, {"deep": [{"f": print}]}),
            lambda: run.save(2, {"objects": numpy.array([None])}),
            lambda: run.save(2, {"a": 1}, replicated=["b"]),
            lambda: run.save(-2, {}),
            lambda: run.shard(0, 4),
            lambda: run.workloads({"n": 3}),
            lambda: run.workloads({}),
        ):
            try:
                attempt()
            except (TypeError, KeyError, dettrain.Error) as error:
                print(error)
    """
    causes = ["metric loss", "metric loss", "not 3", "not negative", "deep.0.f", "objects", "'b'"]
    causes += ["negative step", "1 record", "n needs state_dict", "max_length"]
    for cause, line in zip(causes, scripts.run(source).stdout.splitlines(), strict=True):
        assert cause in line
    assert [row["step"] for row in dettrain.checkpoints("run", "--verify")] == [1]


@pytest.mark.parametrize(
    ("ending", "state"),
    [("raise dettrain.InvalidHyperparameters(why)", "invalid"), ("run.give_up(why)", "failed")],
)
def test_a_scripts_own_verdict_is_shown_once(dettrain, scripts, ending, state):
    process = scripts.run(f"why = 'too wide'\n{ending}", slots=2, status=1)
    assert process.stderr.count("too wide") == 1
    assert dettrain.status("run")["trials"][0]["state"] == state


def test_forked_children_cannot_disturb_the_run_and_can_be_ended(scripts):
    source = """
        import multiprocessing, time
        def child(connection):
            try:
                run.report(1, {"loss": 1})
            except dettrain.Error as error:
                connection.send(str(error))
            time.sleep(1000)
        run.should_stop()
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(target=child, args=(theirs,))
        process.start()
        print(ours.recv())
        process.terminate()
        process.join()
        assert process.exitcode == -15 and not run.should_stop()
    """
    assert "forked" in scripts.run(source).stdout


def test_the_global_batch_is_the_same_for_any_number_of_ranks(scripts):
    source = """
        import json
        shard = run.shard(11, 5)
        batches = run.allgather([shard.batch(step) for step in range(6)])
        weights = run.allgather([shard.weight(step) for step in range(6)])
        assert all(abs(sum(step) - run.size) < 1e-9 for step in zip(*weights))
        assert list(shard.batches(1)) == [shard.batch(step) or [0] for step in (1, 2)]
        if run.rank == 0:
            print(json.dumps([sum(step, []) for step in zip(*batches)]))
    """
    extra = {"reproducibility": {"experiment_seed": 1}}
    one, three = (
        json.loads(
            scripts.run(source, slots=n, run=f"r{n}", extra=extra).stdout.split("] ", n > 1)[-1]
        )
        for n in (1, 3)
    )
    assert one == three
    epochs = [[index for batch in epoch for index in batch] for epoch in (one[:3], one[3:])]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(11)) != epochs[0] != epochs[1]


WORKLOADS = """
    import random, time
    class Walk:
        position = 0.0
        def state_dict(self):
            return {"position": self.position}
        def load_state_dict(self, state):
            self.position = state["position"]
    random.seed(run.rank)
    walk = Walk()
    for work in run.workloads({"walk": walk}):
        for step in work:
            walk.position += random.random()
            work.add({"rank": run.rank, "position": walk.position}, weight=run.rank + 1)
            if step == run.hparams["trouble"] and run.attempt == 1:
                os.kill(os.getpid(), 9)
            while step == run.hparams["trouble"] and run.attempt == 2 and not run.should_stop():
                print("waiting")
                time.sleep(0.01)
        if not work.training:
            work.add({"validation_loss": abs(work.step - 10)})
"""


def test_workloads_follow_the_config_through_a_kill_and_a_stop(dettrain, scripts):
    extra = {
        "searcher": {"max_length": {"batches": 30}},
        "scheduling_unit": 5,
        "min_validation_period": {"batches": 10},
        "min_checkpoint_period": {"batches": 5},
    }
    scripts.run(WORKLOADS, slots=2, extra=extra, run="unbroken", trouble=-1)
    process = scripts.start(WORKLOADS, slots=2, extra=extra, trouble=19)
    process.wait_for_output("waiting")
    process.send_signal(signal.SIGTERM)
    process.wait(75)
    assert "from step 20" in scripts.run(WORKLOADS, slots=2, extra=extra, trouble=19).stderr

    def reports(run):
        return [(row["group"], row["step"], row["metrics"]) for row in dettrain.metrics(run)]

    assert reports("run") == reports("unbroken")
    assert [row["step"] for row in dettrain.metrics("run", "validation")] == [10, 20, 30]
    assert dettrain.metrics("run", "training")[0]["metrics"]["rank"] == pytest.approx(2 / 3)
    [best] = dettrain.checkpoints("run", "--best")
    assert best["step"] == 10 and Path(best["path"]).is_dir()


def test_random_states_come_back_equal(scripts):
    """From memory, then from storage."""
    source = """
        import random
        from support.states import assert_same, fail_until_rerun, plain_leaves, random_tree
        chance = random.Random(run.rank)
        state = [random_tree(chance, plain_leaves(chance), 3) for _ in range(150)]
        if run.origin:
            assert_same(run.restore(), state)
            print("same")
        run.save(1, state)
        fail_until_rerun(run)
    """
    assert scripts.run(source, slots=2, status=1).stdout.count("same") == 2
    assert scripts.run(source, slots=2).stdout.count("same") == 2
