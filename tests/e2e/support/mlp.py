"""Small experiments for dettrain-mlp, and the same training done by PyTorch."""

import ctypes
import itertools
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from .build import BUILD_DIR
from .cli import Dettrain
from .shell import Process

Tensors = dict[str, np.ndarray]


class Shard(ctypes.Structure):
    _fields_ = (
        ("records", ctypes.c_int64),
        ("global_batch_size", ctypes.c_int64),
        ("rank", ctypes.c_int),
        ("size", ctypes.c_int),
        ("shuffle", ctypes.c_bool),
        ("seed", ctypes.c_uint32),
    )


def global_batch(records: int, batch_size: int, seed: int, step: int) -> list[int]:
    library = ctypes.CDLL(str(BUILD_DIR / ".libs/libdettrain.so"))
    library.dettrain_shard_batch.restype = ctypes.c_int64
    shard = Shard(records, batch_size, 0, 1, True, seed)
    indices = (ctypes.c_int64 * batch_size)()
    count = library.dettrain_shard_batch(ctypes.byref(shard), ctypes.c_int64(step), indices)
    return indices[:count]


def checkpoint_tensors(checkpoint: dict[str, Any]) -> Tensors:
    (file,) = Path(checkpoint["path"]).glob("*.safetensors")
    return load_file(file)


def assert_identical(ours: Tensors, theirs: Tensors) -> None:
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if ours[name].tobytes() != theirs[name].tobytes()] == []


class Experiment:
    """An epoch is 7 batches. The last has 2 records, and the last of a validation 1, so some of
    3 or 4 ranks get none. The second layer is large enough to be reduced on its own."""

    def __init__(self, dettrain: Dettrain, directory: Path, classes: int = 5) -> None:
        self.dettrain = dettrain
        self.directory = directory
        self.sets = {}
        random = np.random.default_rng(0)
        centers = random.normal(size=(classes, 21))
        data = {}
        for name, records in (("train", 6 * 30 + 2), ("validation", 2 * 30 + 1)):
            labels = np.arange(records) % classes
            features = (centers[labels] + 2 * random.normal(size=(records, 21))).astype(np.float32)
            self.sets[name] = features, labels
            data[name] = {key: directory / f"{name}-{key}.npy" for key in ("features", "labels")}
            np.save(data[name]["features"], features)
            np.save(data[name]["labels"], labels)
        self.hparams = {"hidden": [250, 270], "learning_rate": 1e-3, "global_batch_size": 30}
        self.config: dict[str, Any] = {
            "command": ["sh", "-c", "echo $DETTRAIN_SEED >seed-$RANK; exec dettrain-mlp"],
            "data": data,
            "hyperparameters": self.hparams,
            "reproducibility": {"experiment_seed": 1},
            "scheduling_unit": 1,
            "max_restarts": 0,
        }

    def start(self, run: str, steps: int, ranks: int = 1, **changes: Any) -> Process:
        config = {
            **self.config,
            "searcher": {"name": "single", "max_length": {"batches": steps}},
            "resources": {"slots_per_node": ranks},
            **changes,
        }
        return self.dettrain.start(self.dettrain.config(config), "-o", self.directory / run)

    def train(self, run: str, steps: int, ranks: int = 1, **changes: Any) -> Tensors:
        self.start(run, steps, ranks, **changes).wait()
        (latest,) = self.dettrain.checkpoints(self.directory / run, "--latest")
        assert latest["step"] == steps
        return checkpoint_tensors(latest)

    def metric(self, run: str, name: str) -> list[float]:
        rows = self.dettrain.metrics(self.directory / run)
        return [row["metrics"][name] for row in rows if name in row["metrics"]]

    def train_in_pytorch(self, steps: int, every: int = 1, average: bool = True) -> dict[str, Any]:
        """From the same first weights and on the same batches, updating after `every` batches."""
        import torch  # only here, since it is slow to load

        first = self.train("first", 1, hyperparameters={**self.hparams, "learning_rate": 0})
        seed = int((self.directory / "seed-0").read_text())
        features, labels = map(torch.from_numpy, self.sets["train"])
        widths = [features.shape[1], *self.hparams["hidden"], int(labels.max()) + 1]
        pairs = [(torch.nn.Linear(*pair), torch.nn.ReLU()) for pair in itertools.pairwise(widths)]
        model = torch.nn.Sequential(*itertools.chain(*pairs))[:-1]
        model.load_state_dict({name: torch.from_numpy(first[name]) for name in model.state_dict()})
        optimizer = torch.optim.Adam(model.parameters(), lr=self.hparams["learning_rate"])

        decay = self.hparams.get("learning_rate_decay", 0)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: 1 / (1 + decay * done))

        losses = []
        for step in range(steps):
            batch = global_batch(len(labels), self.hparams["global_batch_size"], seed, step)
            loss = torch.nn.functional.cross_entropy(model(features[batch]), labels[batch])
            losses.append(loss.item())
            (loss / (every if average else 1)).backward()
            if (step + 1) % every == 0:
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()

        features, labels = map(torch.from_numpy, self.sets["validation"])
        logits = model(features)
        tensors = model.state_dict()
        for name, parameter in model.named_parameters():
            for state in ("exp_avg", "exp_avg_sq"):
                tensors[f"optimizer.{state}.{name}"] = optimizer.state[parameter][state]
        return {
            "loss": losses,
            "validation_loss": [torch.nn.functional.cross_entropy(logits, labels).item()],
            "accuracy": [(logits.argmax(1) == labels).double().mean().item()],
            "tensors": {name: tensor.numpy() for name, tensor in tensors.items()},
        }
