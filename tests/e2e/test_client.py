"""libdettrain's context and small collectives."""

import json

import pytest


def contexts(process):
    rows = [json.loads(line[line.index("{") :]) for line in process.stdout.splitlines()]
    return sorted(rows, key=lambda row: row["rank"])


def test_ranks_and_collectives_on_uneven_nodes(dettrain, slurm, worker):
    config = dettrain.config(
        {
            "command": [worker("context")],
            "hyperparameters": {"net": {"widths": [8, 16]}},
            "data": {"train": {"path": "/data/x"}},
        }
    )
    rows = contexts(
        slurm.run("srun", "-N2", "-n6", "--distribution=block:block,Pack", "dettrain", config)
    )
    assert [row["rank"] for row in rows] == [[rank, 6] for rank in range(6)]
    assert [row["local"] for row in rows] == [[0, 4], [1, 4], [2, 4], [3, 4], [0, 2], [1, 2]]
    assert [row["cross"] for row in rows] == [[0, 2], [0, 2], [0, 1], [0, 1], [1, 2], [1, 2]]
    assert len({row["seed"] for row in rows}) == 1
    for rank, row in enumerate(rows):
        node = [0, 1, 2, 3] if rank < 4 else [4, 5]
        assert (row["width"], row["path"]) == (16, "/data/x")
        assert row["global_broadcast"] == [0]
        assert row["global_gather"] == (list(range(6)) if rank == 0 else [])
        assert row["global_allgather"] == list(range(6))
        assert row["local_broadcast"] == node[:1]
        assert row["local_gather"] == (node if rank == node[0] else [])
        assert row["local_allgather"] == node


@pytest.mark.smoke
def test_without_an_agent_it_is_one_worker(shell, worker):
    [row] = contexts(shell.run(worker("context")))
    assert (row["rank"], row["global_allgather"]) == ([0, 1], [0])
    assert "at 10 sum 55" in shell.run(worker("counter")).stdout


def test_the_seed_gives_determineds_trial(dettrain, worker):
    config = dettrain.config(f"""
        command: {worker("context")}
        reproducibility: {{experiment_seed: 42}}
        hyperparameters:
          lr: {{type: log, base: 10, minval: -4, maxval: -1}}
          n: {{type: int, minval: 1, maxval: 8}}
    """)
    [row] = contexts(dettrain.run(config, "-o", "run"))
    assert row["seed"] == 415968276
    hparams = dettrain.status("run")["trials"][0]["hparams"]
    assert hparams == {"lr": pytest.approx(0.00132929189431622), "n": 5}


def test_a_collective_that_one_rank_misses_times_out(dettrain, worker):
    config = dettrain.config(
        {
            "command": [worker("context")],
            "hyperparameters": {"absent_rank": 1},
            "resources": {"slots_per_node": 2},
            "timeouts": {"collective": 0.2},
            "max_restarts": 0,
        }
    )
    assert "outlasted timeouts.collective" in dettrain.run(config, status=1).stderr


def test_a_value_of_the_wrong_type_is_named(dettrain, worker):
    config = dettrain.config(
        {"command": [worker("context")], "data": {"train": {"path": 3}}, "max_restarts": 0}
    )
    assert "train.path must be text, not 3" in dettrain.run(config, status=1).stderr
