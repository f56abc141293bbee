"""The template and results of Mechanical Turk, against files and a stand-in for the service."""

import csv
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qsl

import pytest

from study.conftest import open_task, sound_answer


@pytest.fixture
def service():
    """The address of a local server, and the forms that were posted to it."""
    posted = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            posted.append((self.path, dict(parse_qsl(body))))
            self.send_error(410)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.handle_request, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", posted


@pytest.mark.parametrize("design", ["pairwise", "sliders"])
def test_a_task_is_sent_only_when_every_line_is_answered(export, browser, service, design):
    export("--design", design, "--criterion", "action=Worth ${photos}?", "--criterion", "submit")
    address, posted = service
    with browser.new_page() as page:
        open_task(page, f"?assignmentId=A1&turkSubmitTo={address}")
        assert "Worth ${photos}?" in page.locator(".criterion").first.inner_text()
        for answer in page.locator("button[value=tie], button[value='50']").all():
            page.get_by_role("button", name="Submit").click()
            answer.click()
        with page.expect_navigation():
            page.get_by_role("button", name="Submit").click()
    given = "tie" if design == "pairwise" else "50"
    sent = {"action": given, "submit": given, "assignmentId": "A1"}
    assert posted == [("/mturk/externalSubmit", sent)]


def test_a_preview_cannot_be_sent(export, page):
    export()
    open_task(page, "?assignmentId=ASSIGNMENT_ID_NOT_AVAILABLE")
    assert page.get_by_role("button", name="Accept the task").is_disabled()


def write_results(key, answers, statuses=("Approved",)):
    """A results file, with the columns that `answers` makes of each sound answer."""
    with Path("study/mturk/tasks.csv").open() as tasks:
        rows = [
            {"Title": "Rate stories", "WorkerId": f"W{worker}", "AssignmentStatus": status}
            | {f"Input.{name}": cell for name, cell in task.items()}
            | answers(sound_answer(key, key.questions[task["question"]]))
            for task in csv.DictReader(tasks)
            for worker, status in enumerate(statuses, start=1)
        ]
    with Path("batch.csv").open("w") as file:
        writer = csv.DictWriter(file, [*rows[0], "Approve"], quoting=csv.QUOTE_ALL)
        writer.writeheader()
        writer.writerows(rows)


def packed(value):
    return {"Answer.taskAnswers": json.dumps([{"Title": value, "photos": value}])}


@pytest.mark.parametrize(
    ("design", "answers"),
    [
        ("pairwise", lambda value: {"Answer.Title": value, "Answer.photos": value}),
        ("pairwise", packed),
        ("pairwise", lambda value: packed({side: side == value for side in ("A", "tie", "B")})),
        ("sliders", packed),
    ],
)
def test_results_are_read_by_worker_whatever_the_criteria_are_called(
    export, storyctl, design, answers
):
    key = export("--design", design, "--criterion", "Title", "--criterion", "photos")
    write_results(key, answers, ["Approved", "Submitted", "Rejected"])
    found = storyctl("study", "report", "batch.csv", "--json").json
    assert [rater["rater"] for rater in found["raters"]] == ["W1", "W2"] and not found["absent"]
    assert "rejected work" in found["files"][0]["remarks"][0]
    expected = {"win": 100, "tie": 0, "loss": 0} if design == "pairwise" else {"difference": 50}
    assert [r["scores"] for r in found["results"] if r["against"]] == [expected] * 2


def test_damaged_answers_are_named_by_their_line(export, storyctl):
    write_results(export(), lambda _: {"Answer.taskAnswers": '[{"relevance": "A'})
    outcome = storyctl("study", "report", "batch.csv")
    assert outcome.status == 1 and "is not a form's JSON, on line 2," in outcome.stderr


def test_an_earlier_templates_fifties_get_a_warning(export, storyctl):
    key = export("--design", "sliders", "--criterion", "wit", "--checks", 0)
    write_results(key, lambda value: {"Answer.wit": max(value, 50)})
    assert "untouched" not in storyctl("study", "report", "batch.csv").stderr
    for item in key.items.values():
        item.sentences = {}
    key.write(Path("study-key.json"))
    assert "12 ratings from Mechanical Turk" in storyctl("study", "report", "batch.csv").stderr
