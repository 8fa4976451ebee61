"""DistributedDataParallel training that ends with the same bits however often it is killed.

dettrain contrib/examples/ddp.yaml
python contrib/examples/ddp.py
"""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset

import dettrain

RECORDS, FEATURES, CLASSES = 2000, 64, 10


def make_data() -> TensorDataset:
    """Noisy points around one centre for each class."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(CLASSES, (RECORDS,), generator=generator)
    centres = torch.randn(CLASSES, FEATURES, generator=generator)
    noise = torch.randn(RECORDS, FEATURES, generator=generator)
    return TensorDataset(centres[labels] + 3 * noise, labels)


def make_model(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(FEATURES, width),
        nn.BatchNorm1d(width),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(width, CLASSES),
    )


def train(run: dettrain.Run) -> None:
    steps = run.hparams.get("steps", 200)
    torch.manual_seed(run.seed + run.rank)
    model = make_model(run.hparams.get("width", 256)).to(run.device)
    parallel = DistributedDataParallel(model) if run.size > 1 else model
    optimizer = torch.optim.Adam(model.parameters(), run.hparams.get("learning_rate", 1e-3))

    start = 0
    if state := run.restore():
        start = state["step"]
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        dettrain.set_random_state(state["random"])

    shard = run.shard(RECORDS, run.hparams.get("global_batch_size", 64))
    loader = DataLoader(
        make_data(),
        batch_sampler=shard.batches(start, steps),
        num_workers=run.hparams.get("loader_workers", 0),
        # Or it would draw from the generator that dropout uses, at each start.
        generator=torch.Generator(),
    )
    run.set_total_steps(steps)
    for step, (features, labels) in enumerate(loader, start + 1):
        loss = nn.functional.cross_entropy(parallel(features.to(run.device)), labels.to(run.device))
        optimizer.zero_grad()
        torch.autograd.backward(loss * shard.weight(step - 1))
        optimizer.step()
        run.report(step, {"loss": loss})
        stop = run.should_stop()
        if stop or step == steps or step % run.hparams.get("save_every", 10) == 0:
            state = {
                "step": step,
                "model": model.state_dict(),
                "optimizer": optimizer.state_dict(),
                "random": dettrain.random_state(),
            }
            run.save(step, state, replicated=["model", "optimizer"])
        if stop:
            break


def main() -> None:
    with dettrain.init() as run:
        if run.device != "cpu":
            torch.cuda.set_device(run.device)
        if run.size > 1:
            dist.init_process_group("gloo" if run.device == "cpu" else "nccl")
        train(run)
        if run.size > 1:
            dist.destroy_process_group()


if __name__ == "__main__":
    main()
