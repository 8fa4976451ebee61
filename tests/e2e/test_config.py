"""dettrain check."""

import json

import pytest

CONFIG = """\
    command: python train.py --lr {{lr}}
    hyperparameters:
      lr: {type: log, base: 10, minval: -4, maxval: -1}
      eps: 1e-8
      nodes: 2:4
    searcher:
      max_length: {epochs: 3}
    environment:
      environment_variables: [TOKEN=hunter2]
    """


def test_check_shows_the_resolved_config_as_json(dettrain):
    config = dettrain.config(CONFIG, name="sweep.yaml")
    shown = json.loads(dettrain.run("check", config, "--json").stdout)
    assert shown["name"] == "sweep"
    assert shown["max_restarts"] == 5
    assert shown["hyperparameters"]["eps"] == {"type": "const", "val": 1e-8}
    assert shown["hyperparameters"]["nodes"]["val"] == "2:4"
    assert shown["preview"] == {"trials": 1, "hparams": None}


def test_overrides_apply_and_a_seed_fixes_the_preview(dettrain):
    overrides = ["--set=reproducibility.experiment_seed=42", "--set=searcher.max_length.batches=7"]
    shown = json.loads(dettrain.run("check", dettrain.config(CONFIG), "--json", *overrides).stdout)
    assert shown["searcher"]["max_length"] == {"batches": 7}
    assert shown["preview"]["hparams"]["lr"] == pytest.approx(0.00132929189431622)


@pytest.mark.parametrize("overrides", [[], ["--set=max_restarts=5"]])
def test_what_check_shows_is_the_same_config(dettrain, overrides):
    shown = dettrain.run("check", dettrain.config(CONFIG), *overrides).stdout
    assert "# 1 trial (epochs: 3)" in shown
    assert ("max_restarts: 5" in shown) == bool(overrides)
    assert dettrain.run("check", dettrain.config(shown, name="shown.yaml")).stdout == shown


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_check_hides_the_values_of_variables(dettrain, flags):
    checked = dettrain.run("check", dettrain.config(CONFIG), *flags)
    assert "TOKEN" in checked.stdout
    assert "hunter2" not in checked.stdout + checked.stderr


def test_a_bad_config_gets_one_message_and_status_2(dettrain):
    dettrain.config("command: train\nmax_length: 100\n")
    checked = dettrain.run("check", "exp.yaml", status=2)
    assert checked.stdout == ""
    assert checked.stderr == (
        "dettrain: exp.yaml:2: max_length is an unknown key; did you mean searcher.max_length?\n"
    )


def test_a_missing_file_is_named(dettrain):
    assert "nowhere.yaml: No such file" in dettrain.run("check", "nowhere.yaml", status=2).stderr
