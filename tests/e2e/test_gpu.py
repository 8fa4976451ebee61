"""dettrain-mlp with CUDA and NCCL. Where ranks outnumber the GPUs, they share them."""

import numpy as np
import pytest

from support.mlp import Experiment
from test_mlp import OnAnyDevice

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def full_precision(shell):
    shell.env.setdefault("CUDA_VISIBLE_DEVICES", "0")
    shell.env["NVIDIA_TF32_OVERRIDE"] = "0"


@pytest.fixture
def experiment(dettrain, tmp_path):
    return Experiment(dettrain, tmp_path)


class TestOnGpus(OnAnyDevice):
    collective_timeout_s = 15


def test_tf32_stays_close_and_repeats(experiment, shell):
    experiment.hparams["hidden"] = [256, 256]
    expected = experiment.train_in_pytorch(16)
    del shell.env["NVIDIA_TF32_OVERRIDE"]
    unbroken = experiment.train("unbroken", 16, 2)
    assert experiment.metric("unbroken", "loss") == pytest.approx(expected["loss"], rel=2e-2)
    experiment.train("parts", 5, 2)
    np.testing.assert_equal(experiment.train("parts", 16, 2), unbroken)


def test_a_checkpoint_from_a_gpu_goes_on_without_one(experiment, shell):
    expected = experiment.train_in_pytorch(16)
    experiment.train("run", 8)
    shell.env["CUDA_VISIBLE_DEVICES"] = ""
    experiment.train("run", 16)
    assert experiment.metric("run", "loss") == pytest.approx(expected["loss"], rel=1e-4)
