import csv
import json
import re
from pathlib import Path

import pytest

from storyctl.study.design import Key
from support.toys import write_workspace

NASTY = '=1+1 <script>alert("x")</script> \\input{x} 5% it\'s "so" ${question} </p> \u2028 café 🙂'
SYSTEMS = {"zebra-system": "a fine tale", "yak-system": "a dull tale"}


@pytest.fixture
def predictions(tmp_path):
    """Two systems' stories for the toy test split. Rating is scripted: `fine` beats `dull`."""
    write_workspace(tmp_path)
    lines = map(json.loads, (tmp_path / "data" / "stories.jsonl").read_text().splitlines())
    tested = {tuple(line["photos"]): line["id"] for line in lines if line["split"] == "test"}
    for system, words in SYSTEMS.items():
        texts = {
            name: f"this is {words} about the photos of item {name} ." for name in tested.values()
        }
        (tmp_path / f"{system}.json").write_text(json.dumps(texts))
    return [f"{system}.json" for system in SYSTEMS]


@pytest.fixture
def export(storyctl, predictions):
    def run(*flags):
        outcome = storyctl("study", "export", *predictions, *flags)
        assert outcome.status == 0, outcome.stderr
        return Key.read(Path("study-key.json"))

    return run


def sound_answer(key, question):
    merits = [
        {None: 0, "yak-system": 30, "zebra-system": 80, "human": 80}[s] for s in question.systems
    ]
    if key.design == "sliders":
        return merits[0]
    return "tie" if merits[0] == merits[1] else "AB"[merits[1] > merits[0]]


def write_answers(key, rater, path=None, answer=sound_answer, *, most=None, **dialect):
    path = Path(path or f"answers/{rater}.csv")
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding=dialect.pop("encoding", "utf-8")) as file:
        writer = csv.writer(file, **dialect)
        writer.writerow(["format", "study", "rater", "question", *key.criteria])
        for name, question in list(key.questions_of(rater).items())[:most]:
            values = [answer(key, question) for _ in key.criteria]
            writer.writerow(["storyctl-answers-1", key.study, rater, name, *values])
    return path


def open_task(page, query=""):
    """Open the first task as Mechanical Turk would show it, with each cell pasted over its name."""
    with Path("study/mturk/tasks.csv").open(newline="") as file:
        cells = next(csv.DictReader(file))
    template = Path("study/mturk/template.html").read_text()
    task = Path("study/mturk/task.html").absolute()
    task.write_text(re.sub(r"\$\{(.*?)\}", lambda name: cells[name[1]], template))
    page.goto(task.as_uri() + query)


def chosen(page):
    """The pressed button of each line, which must be what the form holds."""
    pairs = page.locator(".criterion").evaluate_all(
        """lines => lines.map(line => [
            line.querySelector("[aria-pressed=true]")?.value, line.querySelector("input").value
        ])"""
    )
    assert all((pressed or "") == held for pressed, held in pairs)
    return [pressed for pressed, _ in pairs]
