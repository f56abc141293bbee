"""The lines of progress that a log gets in place of a bar."""

from types import SimpleNamespace

from storyctl.output import console


def test_a_slow_start_stays_out_of_the_time_left(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=iter([0, 600, 640, 650]).__next__)
    monkeypatch.setattr(console, "time", clock)
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    with console.TerminalReporter().progress("Training", 5, 0) as task:
        for _ in range(3):
            task.advance()

    assert capsys.readouterr().err.splitlines() == [
        "Training: 1 of 5",
        "Training: 2 of 5, 0:02:00 left",
    ]
