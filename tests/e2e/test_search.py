"""Searches, over programs that only print and over the built-in model."""

import collections
import json
import shutil
import signal
import statistics

import pytest

X = {"x": {"type": "double", "minval": 0, "maxval": 1}}
PATTERNS = {"loss": r"loss=(\S+)", "epoch": r"epoch (\d+)"}
# Its loss is x, and falls a little with each epoch.
EPOCHS = ["awk", 'BEGIN { for (e = 1; e <= 9; e++) print "epoch", e, "loss=" {{x}} - e / 1000 }']
HALVING = {"time_metric": "epoch", "max_time": 9, "divisor": 3}


@pytest.fixture
def search(dettrain):
    def config(searcher, command=EPOCHS, space=X, **extra):
        return dettrain.config(
            {
                "command": command,
                "hyperparameters": space,
                "metric_patterns": PATTERNS,
                "searcher": {"metric": "loss", **searcher},
                "reproducibility": {"experiment_seed": 42},
                **extra,
            }
        )

    return config


def trials(dettrain, run="run"):
    return dettrain.status(run)["trials"]


def test_random_search_draws_determineds_trials_and_can_be_extended(dettrain, search):
    space = {
        "lr": {"type": "log", "base": 10, "minval": -4, "maxval": -1},
        "n": {"type": "int", "minval": 1, "maxval": 8},
    }
    config = search({"name": "random", "max_trials": 1}, "echo loss={{lr}}", space)
    dettrain.run(config, "-o", "run")
    process = dettrain.run(config, "-o", "run", "--set", "searcher.max_trials=2")
    assert [
        (row["hparams"]["lr"], row["hparams"]["n"], row["seed"]) for row in trials(dettrain)
    ] == [
        (pytest.approx(0.00132929189431622), 5, 415968276),
        (pytest.approx(0.000293802793870354), 3, 1433267572),
    ]
    assert process.stdout.startswith("[2:0] loss=")
    assert "the best is trial 2: loss 0.000293803" in process.stderr
    assert "nothing was started" not in process.stderr
    again = dettrain.run(config, "-o", "run", "--set", "searcher.max_trials=2")
    assert "nothing was started" in again.stderr and not again.stdout


def test_a_grid_passes_values_as_text_and_repeats_with_the_same_seeds(dettrain, search):
    words = ["a b", "$(touch hacked) 'q\"", True]
    space = {
        "net": {"drop": {"type": "double", "minval": 0, "maxval": 1, "count": 2}},
        "word": {"type": "categorical", "vals": words},
    }
    command = "printf '%s|%s\\n' {{net.drop}} {{word}}; echo loss={{net.drop}}{{seed}}"
    config = search({"name": "grid", "repeats": 2}, command, space, resources={"slots_per_node": 3})
    process = dettrain.run(config, "-o", "run")
    shown = [line.split("] ", 1)[1] for line in process.stdout.splitlines() if "|" in line]
    assert collections.Counter(shown) == {f"{x}|{word}": 2 for x in (0.0, 1.0) for word in words}
    status = dettrain.status("run")
    seeds = [row["seed"] for row in status["trials"]]
    assert seeds == seeds[:2] * 6 and len(set(seeds) - {0}) == 2
    best = status["trials"][status["best_trial"] - 1]
    scores = [float(f"0.0{seed}") for seed in seeds[:2]]
    assert best["repeats"]["mean"] == pytest.approx(statistics.mean(scores))
    assert best["repeats"]["deviation"] == pytest.approx(statistics.stdev(scores))


def test_halving_stops_what_is_not_among_the_best(dettrain, search):
    config = search({"name": "async_halving", "num_rungs": 3, "max_trials": 30, **HALVING})
    dettrain.run(config, "-o", "run")
    rungs = {1: [], 3: []}
    for trial in trials(dettrain):
        x, reached = trial["hparams"]["x"], 9
        for length, seen in rungs.items():
            seen.append(x)
            if sorted(seen).index(x) >= max(1, len(seen) // 3):
                reached = length
                break
        assert trial["state"] == "completed"
        assert trial["metric"] == pytest.approx(x - reached / 1000, abs=1e-5)


def test_the_preview_is_determineds(dettrain, search):
    searcher = {"name": "adaptive_asha", "max_length": 900, "divisor": 3, "max_trials": 10}
    text = dettrain.run("check", search({**searcher, "max_rungs": 10})).stdout
    assert "# 10 trials, training 3200 batches in all" in text
    assert "5 to end at 100, 1 to end at 300, 1 to end at 900" in text
    assert "2 to end at 300, 1 to end at 900" in text


@pytest.mark.parametrize(
    ("searcher", "complaint"),
    [
        ({"name": "random"}, "needs max_trials"),
        ({"name": "grid"}, "hyperparameters.x needs a count"),
        ({"name": "random", "max_trials": 2, "divisor": 2}, "does not go with the searcher random"),
        ({"name": "adaptive_asha", "max_trials": 2}, "needs either max_length"),
    ],
)
def test_searcher_keys_must_fit_together(dettrain, search, searcher, complaint):
    assert complaint in dettrain.run("check", search(searcher), status=2).stderr


def mlp(dettrain, searcher, **extra):
    rate = {"type": "log", "base": 10, "minval": -5, "maxval": -2}
    return dettrain.config(
        {
            "command": "dettrain-mlp",
            "hyperparameters": {"hidden": [8], "learning_rate": rate},
            "searcher": searcher,
            "reproducibility": {"experiment_seed": 1},
            "checkpoint_storage": {"save_trial_latest": 100},
            **extra,
        }
    )


PROMOTION = {"name": "async_halving", "num_rungs": 3, "divisor": 3, "stop_once": False}
PBT = {"name": "pbt", "population_size": 4, "num_rounds": 3, "length_per_round": 5}
PBT["replace_function"] = {"truncate_fraction": 0.25}


def test_promotion_pauses_and_resumes_from_checkpoints(dettrain):
    space = {"hidden": [8]}
    searcher = {**PROMOTION, "max_trials": 12, "max_length": {"records": 57600}}
    searcher |= {"metric": "accuracy"}
    space |= {"learning_rate": 1e-30, "global_batch_size": 64}
    dettrain.run(
        mlp(dettrain, searcher, hyperparameters=space, resources={"slots_per_node": 2}), "-o", "run"
    )
    lengths = collections.Counter(trial["steps"] for trial in trials(dettrain))
    assert set(lengths) == {100, 300, 900} and lengths[100] <= 8 and lengths[900] >= 1
    steps = [(row["trial"], row["step"]) for row in dettrain.metrics("run", "training")]
    assert len(steps) == len(set(steps))


def test_pbt_clones_start_from_their_parents_weights(dettrain):
    dettrain.run(
        mlp(dettrain, {**PBT, "length_per_round": 50}, perform_initial_validation=True), "-o", "run"
    )
    everyone = trials(dettrain)
    assert [trial["state"] for trial in everyone] == ["completed"] * 6
    losses = collections.defaultdict(dict)
    for row in dettrain.metrics("run", "validation"):
        losses[row["trial"]][row["step"]] = row["metrics"]["validation_loss"]
    first_clone = everyone[4]
    assert (
        losses[5][0]
        == losses[first_clone["parent"]][50]
        == min(losses[n][50] for n in (1, 2, 3, 4))
    )
    assert sum(trial["steps"] for trial in everyone) == 4 * 3 * 50


def outcome(dettrain, run):
    return [
        (row["hparams"], row["seed"], row["state"], row["metric"]) for row in trials(dettrain, run)
    ]


@pytest.mark.parametrize(
    "searcher",
    [
        {"name": "random", "max_trials": 12, "sampler": "tpe"},
        {"name": "grid", "repeats": 2},
        {"name": "adaptive_asha", "max_trials": 4, **HALVING},
        {**PROMOTION, "num_rungs": 2, "max_trials": 4, "max_length": 9},
        {**PBT, "num_rounds": 2},
    ],
    ids=lambda searcher: searcher["name"],
)
def test_a_search_cut_after_any_record_ends_as_the_unbroken_one(dettrain, shell, search, searcher):
    if "max_length" in searcher or searcher["name"] == "pbt":
        config = mlp(dettrain, searcher)
    else:
        command = EPOCHS if "max_time" in searcher else "echo loss={{x}}"
        config = search(searcher, command, {"x": {**X["x"], "count": 2}})
    dettrain.run(config, "-o", "run")
    expected = outcome(dettrain, "run")
    records = (shell.cwd / "run/journal/000001.jsonl").read_text().splitlines(keepends=True)
    for kept in range(2, len(records)):
        cut = shutil.copytree(shell.cwd / "run", shell.cwd / "cut")
        (cut / "journal/000001.jsonl").write_text("".join(records[:kept]))
        for checkpoint in cut.glob("checkpoints/*/*"):
            known = (
                f'"trial":{checkpoint.parent.name},' in line and checkpoint.name + '"' in line
                for line in records[:kept]
            )
            if not any(known):
                shutil.rmtree(checkpoint)
        dettrain.run(config, "-o", cut)
        assert outcome(dettrain, cut) == expected, records[kept - 1]
        shutil.rmtree(cut)


def test_a_bad_trial_is_shown_as_what_it_is(dettrain, search):
    fates = ["echo loss=2; echo loss=3", "echo loss=nan", "true", "echo loss=1; exit 1"]
    space = {"fate": {"type": "categorical", "vals": fates}}
    searcher = {"name": "grid", "score": "best"}
    dettrain.run(search(searcher, ["sh", "-c", "{{fate}}"], space), "-o", "run")
    assert [(row["state"], row["metric"]) for row in reversed(trials(dettrain))] == [
        ("completed", 2),
        ("completed", "NaN"),
        ("completed", None),
        ("failed", 1),
    ]


@pytest.mark.parametrize(
    ("fault", "why"),
    [("exit 1", "first 5 trials all failed"), ("exit 0", "without reporting loss")],
)
def test_a_hopeless_search_stops_early_and_can_be_mended(dettrain, shell, search, fault, why):
    config = search({"name": "random", "max_trials": 8}, "sh train.sh")
    shell.write("train.sh", fault)
    assert why in dettrain.run(config, "-o", "run", status=1).stderr
    assert len(trials(dettrain)) == 5
    shell.write("train.sh", "echo loss=1")
    dettrain.run(config, "-o", "run")
    assert [row["metric"] for row in trials(dettrain)] == [1] * 8


@pytest.mark.parametrize(("verdicts", "status"), [([2, -1], 0), ([2], 1)])
def test_invalid_hyperparameters_are_replaced_within_a_bound(dettrain, worker, verdicts, status):
    config = dettrain.config(
        {
            "command": [worker("counter")],
            "hyperparameters": {"give_up": {"type": "categorical", "vals": verdicts}, "steps": 1},
            "searcher": {"name": "random", "max_trials": 10},
            "reproducibility": {"experiment_seed": 1},
        }
    )
    dettrain.run(config, "-o", "run", status=status)
    states = collections.Counter(row["state"] for row in trials(dettrain))
    assert states["invalid"] > 0
    assert states == (
        {"invalid": 51} if status else {"completed": 10, "invalid": states["invalid"]}
    )


def test_an_interrupted_trial_starts_over_in_an_empty_directory(dettrain, shell, search):
    command = "ls {{trial_dir}}; touch {{trial_dir}}/model; echo ready; "
    command += "[ -e go ] || sleep 100; echo loss=1"
    config = search({"name": "random", "max_trials": 2}, command)
    process = dettrain.start(config, "-o", "run")
    process.wait_for_output("ready")
    process.send_signal(signal.SIGTERM)
    process.wait(75)
    shell.write("go", "")
    assert "model" not in dettrain.run(config, "-o", "run").stdout
    assert (shell.cwd / "run/trials/1.attempt-1/model").exists()
    assert [row["metric"] for row in trials(dettrain)] == [1, 1]


def test_the_time_budget_ends_a_search_as_complete(dettrain, search):
    searcher = {"name": "random", "max_trials": 9, "time_budget": 3}
    dettrain.run(search(searcher, "echo loss=1; sleep 100"), "-o", "run")
    assert [row["state"] for row in trials(dettrain)] == ["completed"]


PROBE = """echo at $(hostname) $CUDA_VISIBLE_DEVICES $MASTER_ADDR:$MASTER_PORT
touch up.{{trial_id}}.$RANK
while [ $(ls up.* | wc -l) -lt 4 ]; do sleep 0.01; done; echo loss=1"""


@pytest.mark.parametrize(("placement", "nodes"), [("pack", 1), ("strict_spread", 2)])
def test_concurrent_trials_are_placed_as_asked_and_share_nothing(
    dettrain, slurm, search, placement, nodes
):
    resources = {"slots_per_trial": 2, "placement": placement}
    config = search({"name": "random", "max_trials": 2}, PROBE, resources=resources)
    srun = ("srun", "-N2", "--gpus-per-node=2", "dettrain", config)
    rows = [line.split() for line in slurm.run(*srun).stdout.splitlines() if " at " in line]
    gpus, ports = collections.defaultdict(set), collections.defaultdict(set)
    for tag, _, host, devices, port in rows:
        gpus[tag[1]] |= {(host, device) for device in devices.split(",")}
        ports[tag[1]].add(port)
    assert [len({host for host, _ in used}) for used in gpus.values()] == [nodes, nodes]
    assert len(gpus["1"] | gpus["2"]) == 4 and not ports["1"] & ports["2"]
    never = ("--set", "resources.slots_per_trial=3", "--set", "resources.placement=strict_pack")
    assert "needs 3 slots" in slurm.run(*srun, *never, status=2).stderr


@pytest.mark.parametrize("limit", ["resources.max_slots=1", "searcher.max_concurrent_trials=1"])
def test_limits_on_concurrency(dettrain, search, limit):
    command = "mkdir lock || exit 1; sleep 0.02; rmdir lock; echo loss=1"
    config = search({"name": "random", "max_trials": 6}, command, resources={"slots_per_node": 3})
    dettrain.run(config, "-o", "run", "--set", limit)
    assert [row["state"] for row in trials(dettrain)] == ["completed"] * 6


def test_a_node_on_which_trials_keep_failing_is_set_aside(dettrain, slurm, search):
    command = """if [ $(hostname) = n2 ]; then
        [ -e failed ] && while [ ! -e run/trials/later ]; do sleep 0.01; done
        touch failed; exit 1
    fi
    while [ ! -e run/trials/later ] && ! grep -q failed run/journal/*.jsonl; do sleep 0.01; done
    [ {{trial_id}} -gt 3 ] && touch run/trials/later
    [ {{trial_id}} -gt 3 ] && while ! grep -q set_aside run/journal/*.jsonl; do sleep 0.01; done
    echo loss=1"""
    config = search({"name": "random", "max_trials": 12}, command)
    assert "n2 is set aside" in slurm.run("srun", "-N2", "dettrain", config, "-o", "run").stderr
    status = dettrain.status("run")
    assert status["nodes_set_aside"] == ["n2"]
    assert [row["state"] for row in status["trials"]].count("failed") == 3


def test_check_shows_what_the_patterns_match(dettrain, shell, search):
    bar = "\repoch 1: 50% \x1b[32mloss=0.5\x1b[0m]\repoch 1: 90% loss=0.5]\repoch 2: 1% loss=0.5]"
    shell.write("log", f"loss=n/a\n{bar}\repoch 2: 99% loss='2e-1',\nepoch 3\nloss=nan")
    config = search({"name": "async_halving", "num_rungs": 1, "max_trials": 1, **HALVING})
    rows = map(json.loads, dettrain.run("check", config, "--log", "log").stdout.splitlines())
    assert [(row["step"], row["metrics"]["loss"]) for row in rows] == [
        (1, 0.5),
        (2, 0.2),
        (3, "NaN"),
    ]
    shell.write("log", "nothing")
    assert "no pattern matches" in dettrain.run("check", config, "--log", "log", status=1).stderr
