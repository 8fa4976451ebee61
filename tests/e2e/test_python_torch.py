"""The Python package with PyTorch, and with the frameworks on top of it."""

import contextlib
import os
import random
import re
import signal
import time
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from support.build import SOURCE_DIR
from support.processes import descendants, read_proc
from support.scripts import PACKAGE_PATH, Scripts
from support.waiting import wait_until

EXAMPLES = SOURCE_DIR / "contrib/examples"


@pytest.fixture
def scripts(dettrain, shell):
    return Scripts(dettrain, shell)


TENSORS = """
    from support.states import assert_same, fail_until_rerun, torch_leaves
    leaves = torch_leaves(run.device)
    embedding = torch.arange(20_000.0, device=run.device).view(100, 200)
    image = torch.rand(4, 8, 32, 32).to(run.device, memory_format=torch.channels_last)
    state = {"leaves": leaves, "in": embedding, "out": embedding.detach(), 0: image}
    if run.origin:
        found = run.restore()
        assert_same(found, state)
        assert found["in"] is found["out"] and found[0].stride() == image.stride()
        print("same")
    run.save(1, state, replicated=True)
    fail_until_rerun(run)
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_tensors_of_any_dtype_and_stride_come_back(dettrain, shell, scripts, device):
    settings = {"slots": 2, "head": "import torch"}
    assert scripts.run(TENSORS, status=1, **settings).stdout.count("same") == 2
    assert scripts.run(TENSORS, **settings).stdout.count("same") == 2
    reader = """if 1:
        import pathlib, sys, safetensors.torch
        path, weights = pathlib.Path(sys.argv[1]), {}
        for file in [*path.glob("shared-*"), path / "rank-0.safetensors"]:
            weights |= safetensors.torch.load_file(file)
        print(weights["in"][-1, -1].item(), "out" in weights, *weights["0"].shape)
    """
    path = dettrain.run("checkpoints", "run", "--latest").stdout.strip()
    assert shell.run("python", "-c", reader, path).stdout == "19999.0 False 4 8 32 32\n"


def ddp_config(dettrain, **hparams):
    return dettrain.config(
        {
            "command": ["python", EXAMPLES / "ddp.py"],
            "hyperparameters": hparams,
            "resources": {"slots_per_node": 2},
            "reproducibility": {"experiment_seed": 3},
            "max_restarts": 1000,
        }
    )


def outcome(dettrain, run):
    [last] = dettrain.checkpoints(run, "--latest", "--verify")
    tensors = {
        (file.name, name): value.tobytes()
        for file in Path(last["path"]).glob("*.safetensors")
        for name, value in load_file(file).items()
        if not name.startswith(("random.python", "random.numpy"))  # not seeded, and not used
    }
    return last["step"], tensors, [(row["step"], row["metrics"]) for row in dettrain.metrics(run)]


def saving_workers(root):
    """Those that have made a save, which their attempt's loader processes never do."""
    return [pid for pid in descendants(root) if "dettrain-save" in read_proc(pid, "maps")[0]]


@pytest.mark.parametrize(
    ("kills", "steps"), [(4, 250), pytest.param(100, 4000, marks=pytest.mark.slow)]
)
def test_ddp_killed_at_random_ends_with_the_bits_of_an_unbroken_run(dettrain, kills, steps):
    """It saves at every other step, so that many kills fall inside a save."""
    config = ddp_config(dettrain, steps=steps, save_every=2, width=1024)
    dettrain.run(config, "-o", "unbroken")
    chance = random.Random(kills)
    process = dettrain.start(config, "-o", "broken")
    for done in range(kills):
        process.wait_for_output("trial 1 continues", count=done)
        victim = chance.choice(wait_until(lambda: saving_workers(process.pid), "a save"))
        time.sleep(chance.uniform(0, 0.05))  # the moment is the point
        os.kill(victim, signal.SIGKILL)
    process.wait()
    assert dettrain.status("broken")["trials"][0]["restarts"] == kills
    broken = outcome(dettrain, "broken")
    assert broken == outcome(dettrain, "unbroken")
    assert (
        broken[1]["rank-0.safetensors", "model.1.running_mean"]
        != (broken[1]["rank-1.safetensors", "model.1.running_mean"])
    )


def test_sigterm_to_every_process_spares_the_loaders_until_the_save(dettrain):
    config = ddp_config(dettrain, steps=10**9, save_every=10, loader_workers=1)
    process = dettrain.start(config, "-o", "run")
    wait_until(lambda: len(saving_workers(process.pid)) == 2, "saves")
    workers = saving_workers(process.pid)
    loaders = [pid for worker in workers for pid in descendants(worker)]
    assert len(loaders) == 2
    for pid in (*loaders, *workers, process.pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    assert "Traceback" not in process.wait(75).stderr
    [last] = dettrain.checkpoints("run", "--latest")
    assert last["step"] == dettrain.metrics("run")[-1]["step"]


SHARDED = """
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (run.size,))
    def make(seed):
        torch.manual_seed(seed)
        model = torch.nn.Sequential(torch.nn.Linear(7, 5), torch.nn.Linear(5, 1))
        fully_shard(model, mesh=mesh)
        return model, torch.optim.Adam(model.parameters())
    def train(model, optimizer):
        optimizer.zero_grad()
        model(torch.ones(2, 7)).sum().backward()
        optimizer.step()
    def whole(model, optimizer):
        moments = [state["exp_avg"] for state in optimizer.state.values()]
        return [tensor.full_tensor().detach() for tensor in (*model.parameters(), *moments)]
    model, optimizer = make(run.attempt)
    columns = torch.arange(12.0).view(2, 6)
    if state := run.restore():
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        assert all(map(torch.equal, whole(model, optimizer), state["whole"]))
        assert len(optimizer.state) == 4 and torch.equal(state["columns"].full_tensor(), columns)
        print("same")
    train(model, optimizer)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    state["whole"] = whole(model, optimizer)
    state["columns"] = distribute_tensor(columns, mesh, [Shard(1)])
    run.save(run.attempt, state)
    run.barrier()
    run.give_up("as planned", restart=run.attempt == 1)
"""
SHARDED_HEAD = """
import torch, torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
"""


def test_fsdp_state_is_divided_anew_for_another_rank_count(scripts):
    for slots in (2, 3, 1):
        process = scripts.run(SHARDED, slots=slots, head=SHARDED_HEAD, status=1)
        assert process.stdout.count("same") == slots, process


@pytest.mark.gpu
@pytest.mark.parametrize("spare_megabytes", [4000, 300, 0])
def test_a_save_from_the_gpu_is_never_torn_and_leaves_room(dettrain, scripts, spare_megabytes):
    """With room on the device for all of the state, some of it, and none."""
    source = """
        state = [torch.zeros(1 << 20 + index % 5, device="cuda") for index in range(40)]
        loss, spare = torch.zeros((), device="cuda"), run.hparams["spare"] << 20
        torch._foreach_add_(state, 0), loss.add_(0)
        torch.cuda.set_per_process_memory_fraction(
            (torch.cuda.memory_reserved() + spare + (1 << 20)) / torch.cuda.mem_get_info()[1]
        )
        for step in range(1, 13):
            torch._foreach_add_(state, 1)
            run.report(step, {"loss": loss.add_(1)})
            run.save(step, state, keep=step % 4 == 0)
            if step % 3 == 0:
                torch.empty(max(spare - (2 << 20), 0), dtype=torch.uint8, device="cuda")
        torch._foreach_add_(state, 1)
    """
    extra = {"checkpoint_storage": {"save_trial_latest": 100}, "max_restarts": 0}
    scripts.run(source, head="import torch", extra=extra, spare=spare_megabytes)
    checkpoints = dettrain.checkpoints("run", "--verify")
    assert {4, 8, 12} <= {row["step"] for row in checkpoints}
    for row in checkpoints:
        tensors = load_file(Path(row["path"], "rank-0.safetensors")).values()
        assert len(tensors) == 40 and all((tensor == row["step"]).all() for tensor in tensors)
    assert [row["metrics"]["loss"] for row in dettrain.metrics("run")] == list(range(1, 13))


def test_the_example_runs_under_plain_python(shell):
    assert shell.run("python", EXAMPLES / "ddp.py", env={"PYTHONPATH": PACKAGE_PATH}).stderr == ""


LIGHTNING = """
    class Line(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)
        def training_step(self, batch, index):
            if (self.global_step, run.attempt) == (7, run.hparams["trouble"]):
                os.kill(os.getpid(), 9)
            if (self.global_step, run.attempt) == (12, 2) and run.rank == 1:
                os.kill(os.getpid(), 15)
            while (self.global_step, run.attempt) == (12, 2) and not run.should_stop():
                run.barrier()
            self.log("loss", loss := self.layer(batch).square().mean())
            return loss
        def validation_step(self, batch, index):
            self.log("validation_loss", self.layer(batch).square().mean(), sync_dist=True)
        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.01)
    torch.manual_seed(0)
    loader = torch.utils.data.DataLoader(torch.ones(20, 4), batch_size=2)
    lightning.Trainer(
        max_epochs=4, devices=2, accelerator="cpu", logger=False, enable_checkpointing=False,
        enable_progress_bar=False, log_every_n_steps=1, callbacks=[DettrainCallback()],
    ).fit(Line(), loader, loader)
"""


@pytest.mark.slow
def test_lightning_resumes_after_a_kill_and_a_stop(dettrain, scripts):
    head = "import lightning, torch\nfrom dettrain.lightning import DettrainCallback"
    scripts.run(LIGHTNING, slots=2, head=head, run="unbroken", trouble=0)
    assert "from step 5" in scripts.run(LIGHTNING, slots=2, head=head, trouble=1, status=75).stderr
    assert "from step 13" in scripts.run(LIGHTNING, slots=2, head=head, trouble=1).stderr
    assert outcome(dettrain, "run") == outcome(dettrain, "unbroken")
    validations = dettrain.metrics("run", "validation")
    assert [(row["step"], *row["metrics"]) for row in validations] == [
        (step, "validation_loss") for step in (5, 10, 15, 20)
    ]


@pytest.mark.slow
def test_lightning_repeats_a_validation_that_a_kill_cut_short(dettrain, scripts):
    head = "import lightning, torch\nfrom dettrain.lightning import DettrainCallback"
    source = LIGHTNING.replace("DettrainCallback()", "DettrainCallback(5)").replace(
        "        def configure",
        "        def on_validation_start(self):\n"
        "            if (self.global_step, run.attempt) == (20, 1):\n"
        "                os.kill(os.getpid(), 9)\n"
        "        def configure",
    )
    assert "from step 15" in scripts.run(source, slots=2, head=head, trouble=0).stderr
    assert [row["step"] for row in dettrain.metrics("run", "validation")] == [5, 10, 15, 20]


@pytest.mark.slow
def test_a_transformers_fine_tune_resumes_after_a_kill_and_a_stop(dettrain, shell):
    config = dettrain.config(
        {
            "command": ["python", EXAMPLES / "finetune.py"],
            "hyperparameters": {"steps": 12, "save_every": 4},
            "searcher": {"metric": "eval_loss"},
        }
    )
    dettrain.run(config, "-o", "unbroken", timeout_s=900)
    process = dettrain.start(config, "-o", "broken")
    process.wait_for_output("'loss'", count=6)
    for pid in descendants(process.pid):
        if "dettrain-page" in read_proc(pid, "maps")[0]:
            os.kill(pid, signal.SIGKILL)
    process.wait_for_output("'loss'", count=8)
    process.send_signal(signal.SIGTERM)
    assert "from step 4" in process.wait(75).stderr
    again = dettrain.run(config, "-o", "broken", timeout_s=900)
    assert 4 < int(re.findall(r"from step (\d+)", again.stderr)[0]) < 12

    def result(run):
        step, weights, reports = outcome(dettrain, run)
        return step, weights, [(at, row.get("loss"), row.get("eval_loss")) for at, row in reports]

    assert result("broken") == result("unbroken")
    path = dettrain.run("checkpoints", "broken", "--best").stdout.strip()
    load = (
        "import sys, transformers; transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])"
    )
    shell.run("python", "-c", load, path)


TRAINER = """
    class Pause(transformers.TrainerCallback):
        def on_prediction_step(self, *_, **__):
            time.sleep(0.3)  # for the save before it to be committed
    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=50)
    examples = [{"input_ids": [i, i + 1], "labels": [i, i + 1]} for i in range(24)]
    trainer = transformers.Trainer(
        transformers.GPT2LMHeadModel(config),
        transformers.TrainingArguments(
            max_steps=5, save_strategy="epoch", eval_strategy="epoch", use_cpu=True,
            load_best_model_at_end=True, greater_is_better=True,
        ),
        train_dataset=examples, eval_dataset=examples[:4], callbacks=[Pause()],
    )
    trainer.add_callback(DettrainCallback(trainer))
    print("ended at", trainer.train().global_step)
    trainer.evaluate()
    if run.attempt == 1:
        os.kill(os.getpid(), 9)
"""


@pytest.mark.slow
def test_the_trainers_last_step_is_saved_twice_and_trained_once(dettrain, scripts):
    head = "import time, transformers\nfrom dettrain.transformers import DettrainCallback"
    extra = {"checkpoint_storage": {"save_trial_latest": 9}, "searcher": {"metric": "eval_loss"}}
    assert scripts.run(TRAINER, head=head, extra=extra).stdout.count("ended at 5") == 2
    assert [row["step"] for row in dettrain.checkpoints("run", "--verify")] == [3, 5, 5]
    assert [row["step"] for row in dettrain.metrics("run", "validation")] == [3, 5]
