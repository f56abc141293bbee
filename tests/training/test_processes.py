"""Two real processes on loopback, against one."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from storyctl.api import Photo
from storyctl.files.atomic import lock_folder
from storyctl.models.checkpoints import read_checkpoint
from storyctl.storage.features import FeatureStore
from support.toys import free_port, log_events

ON_CPU = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
PLAIN = "--set decoder.dropout=0 --set search.max_length=8"
MLE = f"{PLAIN} --set mle.rate=2e-3"


def torchrun(command, environment=ON_CPU):
    launcher = "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port"
    arguments = [sys.executable, *launcher.split(), free_port(), "-m", "storyctl", "--"]
    arguments += command.split()
    done = subprocess.run(
        arguments, env=os.environ | environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done


@contextmanager
def two_machines(command):
    """As a launcher on each of two machines would start them."""
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), **ON_CPU}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "storyctl", *command.split()],
            env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": "0"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def finished(command):
    with two_machines(command) as processes:
        outputs = [process.communicate(timeout=600) for process in processes]
        assert [process.returncode for process in processes] == [0, 0], outputs
    assert outputs[1][0] == ""
    return outputs[0]


def checkpoint(run, stage):
    return Path(run, "checkpoints", f"{stage}-last.safetensors")


def largest_gap(first, second, stage):
    one, other = (load_file(checkpoint(run, stage)) for run in (first, second))
    assert one.keys() == other.keys()
    weights = (name for name in one if name.startswith("weights."))
    return max(float((one[name] - other[name]).abs().max()) for name in weights)


def test_two_processes_learn_the_weights_of_one_and_predict_each_story_once(workspace, storyctl):
    # 36 stories in batches of 7 leave the second process without any at each epoch's end.
    flags = f"train --steps 20 {MLE} --set mle.batch_size=7 --set search.batch_size=2"
    storyctl(*flags.split(), "--run", "one")
    done = torchrun(f"{flags} --set mle.accumulate=2 --run two --json")
    assert json.loads(done.stdout)["stages"][0]["steps"] == 20
    assert done.stderr.count("Processes: 2, over gloo") == done.stderr.count("Stage mle") == 1
    assert largest_gap("one", "two", "mle") < 1e-5
    one, two = (json.loads(Path(run, "preds.json").read_text()) for run in ("one", "two"))
    assert one["stories"] == two["stories"] and len(two["stories"]) > 2
    losses = ([event["loss"] for event in log_events(run)] for run in ("one", "two"))
    assert next(losses) == pytest.approx(next(losses), abs=1e-4)

    sampling = "sample --run one --split train --temperature 1 --json --set search.batch_size=5"
    stdout, _ = finished(f"{sampling} --output shared.json")
    assert json.loads(stdout) == storyctl(*sampling.split()).json
    assert json.loads(Path("shared.json").read_text()) == json.loads(stdout)


@pytest.mark.slow
def test_rl_on_two_processes_follows_one(trained, storyctl):
    flags = f"train --from {trained} --reward cider --steps 4 {PLAIN} --set rl.max_length=9"
    storyctl(*flags.split(), "--run", "one")
    finished(f"{flags} --run two")
    assert largest_gap("one", "two", "rl") < 1e-5
    rewards = ([event["reward"] for event in log_events(run)] for run in ("one", "two"))
    assert next(rewards) == pytest.approx(next(rewards))


@pytest.mark.slow
def test_rl_resumes_exactly_after_a_signal_to_one_process_and_the_death_of_another(workspace):
    # AREL has dropout, batch norm, and a reward that takes turns with the decoder.
    flags = "train --decoder arel --set mle.steps=5 --set rl.steps=40 --set rl.turn=3 "
    flags += "--set rl.validate_every=1000 "
    flags += "--set rl.select=loss --set rl.max_length=9 --set rl.guard=false "
    flags += "--set rl.patience=99 --set search.max_length=8 --set train.checkpoint_seconds=0"
    last = checkpoint("broken", "rl")

    def wait_for_step(step, leader):
        while leader.poll() is None and not (last.exists() and read_checkpoint(last).step > step):
            time.sleep(0.01)

    with two_machines(f"{flags} --run broken") as (leader, other):
        wait_for_step(3, leader)
        other.send_signal(signal.SIGTERM)
        assert "Stopped and saved at step" in leader.communicate(timeout=120)[1]
    with two_machines(f"{flags} --run broken") as (leader, other):
        wait_for_step(read_checkpoint(last).step + 3, leader)
        other.kill()
        message = leader.communicate(timeout=120)[1]
        assert "Another process of this job has stopped" in message and "Traceback" not in message
    assert "Resuming from step" in finished(f"{flags} --run broken")[1]
    finished(f"{flags} --run whole")
    assert largest_gap("whole", "broken", "rl") == 0


@pytest.mark.slow
def test_two_processes_store_each_photo_once(workspace, storyctl):
    for number in range(40):
        shutil.copy(f"data/{('red', 'blue', 'green')[number % 3]}.png", f"{number}.png")
    Path("39.png").write_bytes(b"")
    records = ({"id": n, "photos": [f"{n}.png"], "sentences": ["a photo ."]} for n in range(40))
    Path("many.jsonl").write_text("\n".join(map(json.dumps, records)))
    shutil.rmtree("features")
    alone = Path(storyctl("extract", "--data", "many.jsonl", "--json").json["store"])
    alone = alone.rename("alone")

    result = json.loads(finished("extract --data many.jsonl --json")[0])
    assert (result["encoded"], [bad["id"] for bad in result["bad_photos"]]) == (39, ["39.png"])
    shards = sorted(Path(result["store"], "shards").iterdir())
    ids = [name for s in shards for name in json.loads((s / "photos.json").read_text())["ids"]]
    assert len(shards) == 2 and sorted(ids) == sorted(f"{n}.png" for n in range(39))
    one, two = (
        store.read([store.locate(Photo(name)) for name in ids], ["visual"])["visual"].values
        for store in map(FeatureStore, (alone, Path(result["store"])))
    )
    assert np.array_equal(one, two)
    assert storyctl("extract", "--data", "many.jsonl", "--json").json["reused"] == 39


@pytest.mark.slow
def test_a_second_job_is_refused_on_every_process(workspace):
    with lock_folder(Path("run")), two_machines("train --run run") as processes:
        leader, other = (process.communicate(timeout=120)[1] for process in processes)
        assert [process.returncode for process in processes] == [1, 1]
    assert "Another storyctl process" in leader and "Traceback" not in leader + other


@pytest.mark.slow
def test_a_recipe_fits_coherence_once_and_prints_its_table_once(workspace, tiny_berts, own_cache):
    Path("recipe.toml").write_text(
        f"[reward.coherence]\nmodel = '{tiny_berts / 'headed'}'\nfit = 'always'\n"
        "[search]\nmax_length = 6\n[rl]\nmax_length = 6\n[systems.mle]\n"
        "[systems.grpo]\nfrom = 'mle'\nrl = { rewards = 'coherence', objective = 'grpo' }\n"
        "[[tables]]\nprotocol = 'vist-album'\nmetrics = 'bleu-1,coherence'\n"
    )
    stdout, stderr = finished("experiment recipe.toml --steps 2 --json")
    assert stderr.count("Coherence: fitting") == 1
    assert [row["name"] for row in json.loads(stdout)["tables"][0]["systems"]] == ["mle", "grpo"]


def test_a_launcher_that_would_split_the_model_is_refused(storyctl, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    outcome = storyctl("train")
    assert outcome.status == 1 and "does not split a model" in outcome.stderr


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_two_gpus_learn_the_weights_of_one(workspace):
    flags = f"train --steps 10 {MLE} --set train.precision=fp32"
    subprocess.run([sys.executable, "-m", "storyctl", *flags.split(), "--run", "one"], check=True)
    assert "over nccl" in torchrun(f"{flags} --run two", {}).stderr
    assert largest_gap("one", "two", "mle") < 1e-3


@pytest.mark.slow
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_mixed_precision_on_cuda_runs_both_stages(workspace, precision):
    flags = f"train --reward cider --steps 20 --run run --set train.precision={precision}"
    subprocess.run([sys.executable, "-m", "storyctl", *flags.split()], check=True)
    losses = [event["loss"] for event in log_events("run", "validation")]
    assert losses[-1] < losses[0] and checkpoint("run", "rl").exists()
