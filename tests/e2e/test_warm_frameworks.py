"""Real frameworks train to the same weights warm and cold, with an empty store each attempt."""

import re
import sys

import pytest

# Each script prints what it has computed; every attempt but the last then fails.
ENDING = """
    print("weights", sum(p.double().sum().item() for p in model.parameters()), random.random())
    store = torch.distributed.distributed_c10d._get_default_store()
    print("visits", store.add(f"visits{os.environ['RANK']}", 1), torch.get_num_threads())
    print("unseeded", os.environ["RANK"], unseeded, file=sys.stderr)
    attempt = os.environ["MASTER_PORT"] + "." + os.environ["TORCHELASTIC_RESTART_COUNT"]
    open(f"done{attempt}.{os.environ['RANK']}", "w").close()
    while not all(os.path.exists(f"done{attempt}.{rank}") for rank in range(2)):
        time.sleep(0.002)
    os._exit(os.environ["TORCHELASTIC_RESTART_COUNT"] < sys.argv[1])
"""

DDP = """
import os, random, sys, time
import torch

if __name__ == "__main__":
    unseeded = torch.rand(1, dtype=torch.double).item()
    torch.distributed.init_process_group("gloo")
    random.seed(0)
    torch.manual_seed(torch.distributed.get_rank())
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2))
    optimizer = torch.optim.Adam(model.parameters())
    for batch in torch.utils.data.DataLoader(torch.randn(8, 4), 4, True, num_workers=1):
        model(batch).square().sum().backward()
        optimizer.step()
"""

LIGHTNING = """
import os, random, sys, time
import lightning, torch
from lightning.pytorch.utilities import rank_zero_only

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 2)
    def training_step(self, batch):
        return self.layer(batch).square().sum()
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

if __name__ == "__main__":
    unseeded = torch.rand(1, dtype=torch.double).item()
    print("rank at import", rank_zero_only.rank)
    lightning.seed_everything(0)
    model = Model()
    trainer = lightning.Trainer(strategy="ddp", devices=2, max_steps=2, barebones=True)
    trainer.fit(model, torch.utils.data.DataLoader(torch.randn(16, 4), 4, True))
"""

TRAINER = """
import os, random, sys, time
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

if __name__ == "__main__":
    unseeded = torch.rand(1, dtype=torch.double).item()
    set_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=1))
    records = [{"input_ids": row, "labels": row} for row in torch.randint(16, [32, 8])]
    arguments = TrainingArguments("out", use_cpu=True, max_steps=2, save_strategy="no")
    Trainer(model, arguments, train_dataset=records).train()
"""


def results(process):
    return sorted(re.findall(r"\[\d\] (?:weights|visits|rank at import) .*", process.stdout))


def config_for(dettrain, restarts, slots_per_node):
    return dettrain.config(
        {
            "command": [sys.executable, "train.py", str(restarts)],
            "max_restarts": restarts,
            "warm_start": restarts > 0,
            "resources": {"slots_per_node": slots_per_node},
        }
    )


def assert_warm_and_fresh(process, attempts):
    assert not re.search("(starts|over,) cold", process.stderr)
    assert process.stdout.count("visits 1 ") == 2 * attempts
    assert len(set(re.findall(r"unseeded \d (\S+)", process.stderr))) == 2 * attempts


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(DDP, id="ddp"),
        pytest.param(LIGHTNING, id="lightning", marks=pytest.mark.slow),
        pytest.param(TRAINER, id="trainer", marks=pytest.mark.slow),
    ],
)
def test_warm_training_equals_cold(dettrain, shell, script):
    shell.env["HF_HUB_OFFLINE"] = "1"
    shell.write("train.py", script + ENDING)
    cold = dettrain.run(config_for(dettrain, 0, 2))
    warm = dettrain.run(config_for(dettrain, 3, 2))
    assert results(warm) == sorted(results(cold) * 4)
    assert_warm_and_fresh(warm, 4)


@pytest.mark.slow
def test_warm_restarts_on_two_nodes(dettrain, shell, start_slurm):
    shell.write("train.py", DDP + ENDING)
    config = config_for(dettrain, 3, 1)
    warm = start_slurm(nodes=2).run("srun", "-N2", "dettrain", config)
    assert len(set(results(warm))) == 4
    assert_warm_and_fresh(warm, 4)


def test_a_warm_exit_prints_nothing_of_its_own(dettrain, shell):
    """Triton, which an optimizer imports, reports objects that were never collected."""
    script = "import torch\ntorch.optim.Adam(torch.nn.Linear(1, 1).parameters())\n"
    shell.write("train.py", script)
    process = dettrain.run("launch", "--max-restarts=1", "train.py")
    assert [line for line in process.stderr.splitlines() if not line.startswith("dettrain:")] == []
