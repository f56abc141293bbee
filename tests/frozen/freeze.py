"""Freeze a tiny workspace that the installed release made, with a record of what it printed.

    python tests/frozen/freeze.py tests/frozen/release-COMMIT

Run it once for each release, with that release's Python. It uses only the command line, and leaves
out the commands that the release does not have.
"""

import csv
import io
import json
import os
import shutil
import signal
import socket
import sys
import threading
from contextlib import chdir, redirect_stdout
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from importlib.metadata import entry_points
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from torch.optim.optimizer import register_optimizer_step_post_hook

HERE = Path(__file__).absolute().parent
# What the stored files name in place of the folder in which they were made.
WORKSPACE = "/frozen/workspace"
SETTINGS = """\
[mle]
rate = 0.05
validate_every = 40

[search]
max_length = 8
"""
# Dropout's masks differ from one kind of processor to another.
SMALL = "--set decoder.hidden=6 --set decoder.embedding=4 --set decoder.dropout=0"
MLE = f"{SMALL} --set mle.steps=80"
RL = "--set rl.max_length=8 --set rl.steps=2"
# The last weights at a high rate, so that the stories show what the steps after a stop have done.
LONG_RL = (
    "--set rl.max_length=8 --set rl.steps=6 --set rl.rate=0.03 --set rl.keep=last "
    "--set rl.guard=false --set rl.validate_every=3"
)
LORA = "--model models/vlm --set decoder.rank=1 --set mle.keep=last --steps 3"

EXTRACTIONS = [f"extract --backbone models/resnet --data {data}" for data in ("data", "table")]
FINISHED = {
    "mle": f"train {MLE}",
    "reco": f"train --decoder manager-worker --reward reco {MLE} {RL} "
    "--set reward.coherence.model=rewards/coherence --set reward.relevance.tagger=textblob",
    "scst": "train --from {mle} --reward cider --reward bleu=0.5 --set rl.baseline=greedy " + RL,
    "hsrl": f"train --decoder hsrl {MLE} {RL} --set decoder.topics=2 --set decoder.factors=4",
    "hierarchical": f"train --decoder hierarchical --fusion max --seed 3 {MLE}",
    "held-out": f"train {MLE} --set train.validation_split=train",
    "table": f"train --data table {MLE}",
    "vlm": f"train --decoder vlm {LORA}",
    "narrator": f"train --data described.jsonl --decoder narrator {LORA}",
    # REINFORCE took this option of GRPO's, and did nothing with it.
    "ignored-option": "train --from {mle} --reward bleu --set rl.kl_weight=0.1 " + RL,
}
# Each is interrupted, as by Ctrl-C, during this update of the weights.
STOPPED = {
    "reinforce": (f"train --reward cider {SMALL} --set mle.steps=40 {LONG_RL}", 42),
    "arel": (
        f"train --decoder arel {SMALL} --set decoder.photo_dropout=0 --set mle.steps=40 {LONG_RL} "
        "--set reward.arel.filters=2 --set reward.arel.dropout=0 --set rl.turn=1",
        42,
    ),
    "grpo": (
        "train --from {mle} --objective grpo --reward bleu --set rl.kl_weight=0.1 " + LONG_RL,
        4,
    ),
    "dpo": ("train --from {mle} --objective dpo --reward bleu " + LONG_RL, 2),
}
PREDICTIONS = {
    "beam.json": "sample --run {mle} --split train --beam 3 --block-ngrams 2",
    "sampled.json": "sample --run {mle} --split train --temperature 2 --top-k 5 --seed 1",
    "reranked.json": "sample --run {mle} --split val --samples 3 --rerank expressiveness",
    "photos.json": "sample data/blue.png data/red.png --run {mle}",
}
SCORE = "score {} --protocol vist-sequence --metric bleu,rouge-l,cider,meteor"
IN_PAIRS = "--split train --set search.batch_size=2"
# Each is cut after this many lines, as a kill would have left it. A local model's journal cannot
# be moved, since its keys hold the model's path.
JOURNALS = {
    "run": ("sample --run {mle} " + IN_PAIRS, 1),
    # Two replies, their batch, and one reply of the next batch.
    "served": (
        "sample --endpoint http://server.invalid/v1 --model only-model --mode describe "
        f"--data described.jsonl --set generator.concurrency=1 {IN_PAIRS}",
        4,
    ),
}
NOT_IN_THE_FIRST_RELEASE = {"table", "narrator", "dpo", *(f"{name}-journal" for name in JOURNALS)}


def status_and_output(line):
    [script] = entry_points(group="console_scripts", name="storyctl")
    with redirect_stdout(printed := io.StringIO()):
        return import_module(script.module).run(line.split()), printed.getvalue()


def storyctl(line):
    status, printed = status_and_output(f"{line} --json")
    assert status == 0, line
    return json.loads(printed)


def scores(path):
    return storyctl(SCORE.format(path))["scores"]


def finished(command):
    run = storyctl(command)["run"]
    return {"command": command, "run": run, "scores": scores(f"{run}/preds.json")}


def stopped(command, update):
    updates, before = count(1), set(Path("runs").iterdir())
    with register_optimizer_step_post_hook(
        lambda *_: signal.raise_signal(signal.SIGINT) if next(updates) == update else None
    ):
        assert status_and_output(command)[0] != 0
    [run] = set(Path("runs").iterdir()) - before
    assert (run / "checkpoints/rl-last.safetensors").exists()
    with TemporaryDirectory() as copy, chdir(shutil.copytree(".", copy, dirs_exist_ok=True)):
        resumed = storyctl(command)
        assert resumed["run"] == str(run)
        events = map(json.loads, (run / "log.jsonl").read_text().splitlines())
        return {
            "command": command,
            "run": str(run),
            "log": [
                {key: event[key] for key in ("event", "step", "loss", "reward") if key in event}
                for event in events
                if event.get("stage") == "rl"
            ],
            "stories": texts(storyctl(f"sample --run {run} --split train")),
            "scores": scores(run / "preds.json"),
        }


def texts(predictions):
    return {story["id"]: story["sentences"] for story in predictions["stories"]}


def journal(name, command, lines):
    command = f"{command} --output {name}.json"
    with patch.object(Path, "unlink"):
        stories = texts(storyctl(command))
    Path(f"{name}.json").unlink()
    [file] = Path().glob(f"{name}.json*.partial")
    file.write_bytes(b"\n".join(file.read_bytes().split(b"\n")[: lines + 1]))
    return {"command": command, "file": file.name, "stories": stories}


def study(design):
    key, answers = f"{design}-key.json", Path(f"{design}-answers")
    export = f"study export beam.json sampled.json --design {design} --raters 2 --checks 1 "
    export += f"--data data --subset --key {key} --output {design}"
    storyctl(export)
    shutil.rmtree(design)
    stored, choices = json.loads(Path(key).read_text()), {"pairwise": ["A", "A", "B", "tie"]}
    values = choices.get(design, [10, 35, 60, 90, 75])
    answers.mkdir()
    for rater in ("rater-01", "rater-02"):
        rows = [["format", "study", "rater", "question", *stored["criteria"]]]
        for name, question in stored["questions"].items():
            if question["rater"] == rater:
                given = (values[ord(name[n]) % len(values)] for n in range(len(stored["criteria"])))
                rows.append(["storyctl-answers-1", stored["study"], rater, name, *given])
        with (answers / f"{rater}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    report = f"study report {answers} --key {key}"
    return {"export": export, "key": key, "report": report, "results": storyctl(report)["results"]}


class Chat(BaseHTTPRequestHandler):
    answers = count(1)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        number = next(self.answers)
        message = {"content": f"1. We paid for answer {number}.\n2. It was kept."}
        usage = {"prompt_tokens": 10, "completion_tokens": 3}
        reply = {"choices": [{"finish_reason": "stop", "message": message}], "usage": usage}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


def make_everything():
    is_first = "--endpoint" not in status_and_output("sample --help")[1]
    absent = NOT_IN_THE_FIRST_RELEASE if is_first else set()
    Path("storyctl.toml").write_text(SETTINGS)
    extractions = EXTRACTIONS[:1] if is_first else EXTRACTIONS
    [store] = {storyctl(command)["store"] for command in extractions}
    record = {"extractions": extractions, "store": store}
    record |= {part: {} for part in ("finished", "stopped", "predictions", "journals")}
    runs = {}
    for name, command in FINISHED.items():
        if name not in absent:
            record["finished"][name] = finished(command.format(**runs))
            runs[name] = record["finished"][name]["run"]
            for file in Path(runs[name]).glob("checkpoints/*-last.safetensors"):
                file.unlink()
    for name, (command, update) in STOPPED.items():
        if name not in absent:
            record["stopped"][name] = stopped(command.format(**runs), update)
    for name, command in PREDICTIONS.items():
        written = storyctl(f"{command.format(**runs)} --output {name}")
        found = {"scores": scores(name)} if written["references"] else {}
        record["predictions"][name] = {"command": command.format(**runs), **found}
    with HTTPServer(("127.0.0.1", 0), Chat) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = socket.getaddrinfo(*server.server_address, type=socket.SOCK_STREAM)
        with patch.object(socket, "getaddrinfo", return_value=address):
            for name, (command, lines) in JOURNALS.items():
                if f"{name}-journal" not in absent:
                    record["journals"][name] = journal(name, command.format(**runs), lines)
        server.shutdown()
    record["studies"] = {design: study(design) for design in ("pairwise", "sliders")}
    Path("record.json").write_text(json.dumps(record, indent=1) + "\n")


def main(target):
    # A shell's background jobs start with it ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with TemporaryDirectory() as scratch:
        os.environ |= {"STORYCTL_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": ""}
        folder = shutil.copytree(HERE / "inputs", Path(scratch, "workspace").resolve())
        for name in ("data", "rewards"):
            shutil.copytree(HERE / "v1" / name, folder / name)
        inputs = [path.name for path in folder.iterdir()]
        with chdir(folder):
            make_everything()
        for file in folder.rglob("*.json"):
            file.write_text(file.read_text().replace(str(folder), WORKSPACE))
        unwanted = shutil.ignore_patterns(".*", "curves.png")
        shutil.copytree(
            folder,
            target,
            ignore=lambda at, names: {*unwanted(at, names), *(inputs if at == str(folder) else ())},
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
