"""What goes into a paper: bold, arrows, decimals, groups, differences, LaTeX and the plot."""

import csv
import io
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from storyctl.api import compare
from storyctl.comparison.plot import figure
from storyctl.comparison.tables import Layout
from storyctl.output.tables import latex_text

NASTY = r"=1+1 <script>alert(1)</script> \input{secret} 50% $x^2$ & #1 ^^5cinput{secret} β 好 🙂"
PLUGIN = """
from storyctl.api import Metric, PluginSpec, hookimpl

class Words(Metric):
    def statistics(self, corpus):
        return [len(text.split()) for text in corpus.predictions]

class Fewer(Words):
    higher_is_better = False

@hookimpl
def storyctl_metrics():
    return [PluginSpec(name.lower(), "", f"{__name__}:{name}") for name in ("Words", "Fewer")]
"""


@pytest.fixture
def compared(storyctl, write, albums):
    """`short` is the baseline, `good` is perfect, and `long` repeats itself."""
    systems = {
        "short": dict.fromkeys(albums.predictions, "we went ."),
        "good": albums.system(0, skill=1),
        "long": {name: f"{text} {text}" for name, text in albums.predictions.items()},
    }

    def run(*flags, systems=systems, before=()):
        files = [f"{name}={write(f'{n}.json', s)}" for n, (name, s) in enumerate(systems.items())]
        references = "--references", write("r.json", albums.references), "--resamples", 200
        return storyctl(*before, "compare", *files, *references, *flags)

    return run


@pytest.fixture
def typeset(tmp_path):
    """Compile a table with booktabs alone, and give TeX's own list of what it set."""
    if not shutil.which("pdflatex"):
        pytest.skip("install a TeX with booktabs, such as Debian's texlive-latex-recommended")

    def run(table):
        (tmp_path / "secret.tex").write_text(r"\errmessage{a story was run as code}")
        (tmp_path / "paper.tex").write_text(
            r"\documentclass{article}\usepackage{booktabs}\showoutput\begin{document}"
            f"\n{table}\\end{{document}}\n",
            "utf-8",
        )
        command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "-draftmode", "paper"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
        log = (tmp_path / "paper.log").read_text("latin-1")
        assert done.returncode == 0, log[-1500:]
        page = log.partition("Completed box being shipped out")[2]
        return "".join(re.findall(r"^\.+\\O\w+/\S+ (\S)$", page, re.MULTILINE))

    return run


def markdown_rows(text):
    rows = [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("|")]
    return {name: cells for name, *cells in rows}


def bold_places(text):
    rows = markdown_rows(text).items()
    return {(name, n) for name, cells in rows for n, cell in enumerate(cells) if cell[:2] == "**"}


def test_bold_follows_each_arrow_marks_ties_and_passes_over_controls(compared):
    flags = "--metric", "rouge-l,repeated-sentences,length", "--control", "references"
    text = compared(*flags, "--format", "markdown").stdout
    assert markdown_rows(text)["System"] == ["ROUGE-L ↑", "repeated-sentences ↓", "length"]
    assert bold_places(text) == {("good", 0), ("short", 1), ("good", 1)}


def test_a_plugin_has_a_direction_only_if_it_says_so(compared, write):
    flags = "--metric", "words,fewer,expressiveness", "--format", "markdown"
    text = compared(*flags, before=("--plugin", write("counts.py", PLUGIN))).stdout
    assert markdown_rows(text)["System"] == ["words", "fewer ↓", "expressiveness ↑"]
    assert {place for place in bold_places(text) if place[1] < 2} == {("short", 1)}


@pytest.mark.parametrize(("decimals", "cell"), [(0, "**100**"), (3, "**100.000**")])
def test_decimals_are_chosen(compared, decimals, cell):
    flags = "--metric", "rouge-l", "--format", "markdown", "--decimals", decimals
    assert markdown_rows(compared(*flags).stdout)["good"][0].startswith(cell)


def test_a_table_without_margins_keeps_its_stars_and_compiles(compared, typeset):
    flags = "--metric", "rouge-l", "--no-margins", "--format", "latex", "--confidence", 0.8
    table = compared(*flags).stdout
    assert r"good & \textbf{100.00}\rlap{*} \\" in table and "±" not in table and "pm" not in table
    assert "100.00*" in typeset(table)


def test_groups_gather_rows_under_headings(compared):
    flags = "--metric", "rouge-l", "--control", "shuffled", "--group", "Bad=long, short"
    rows = markdown_rows(compared(*flags, "--format", "markdown").stdout)
    assert list(rows)[2:] == ["good", "*Bad*", "short", "long", "*Controls*", "shuffled stories"]
    assert (
        "\\midrule\n\\multicolumn{2}{l}{\\emph{Bad}}" in compared(*flags, "--format=latex").stdout
    )
    systems = compared(*flags, "--json").json["systems"]
    assert [system["group"] for system in systems] == ["Bad", None, "Bad", None]


def test_differences_are_the_widest_gaps_either_way(compared, albums):
    perfect = albums.system(0, skill=1)
    first = perfect | {"2": "nothing alike", "4": perfect["4"] + " and more"}
    second = perfect | {"5": " ".join(perfect["5"].split()[:6])}
    flags = "--metric", "rouge-l,bleu-4", "--differences", 2, "--per-item", "--json"
    result = compared(*flags, systems={"one": first, "two": second, "three": first}).json
    wins, loses = result["differences"]
    assert (wins["id"], wins["metric"], wins["gap"]) == ("2", "rouge-l", pytest.approx(100))
    assert wins["stories"] == {"one": "nothing alike", "two": perfect["2"]}
    assert wins["references"] == albums.references["2"]
    own = result["systems"][1]["per_item"]["5"]["rouge-l"]
    assert (loses["id"], loses["scores"]["two"]) == ("5", own) and loses["gap"] < 0


def test_differences_go_by_meteor_and_by_the_seed_that_is_shown(albums):
    systems = {"one": [albums.system(1), albums.system(2)], "two": albums.system(1)}
    found = compare(systems, references=albums.humans, differences=99, resamples=100).differences
    assert [(item["metric"], item["gap"]) for item in found] == [("meteor", 0)] * 6


def test_differences_under_per_photo_are_whole_stories(albums):
    first = {story.id: list(story.sentences) for story in albums.humans[::3]}
    second = first | {"301": ["nothing", *first["301"][1:]]}
    settings = {"protocol": "per-photo", "subset": True, "metrics": ["rouge-l"], "differences": 1}
    [found] = compare([first, second], references=albums.humans, **settings).differences
    assert (found["id"], found["gap"]) == ("301", pytest.approx(-100 / 3))


@pytest.fixture
def nasty(compared, albums):
    def run(*flags):
        name = NASTY.replace("=", "@")
        systems = {"plain": albums.predictions, name: dict.fromkeys(albums.predictions, NASTY)}
        flags += "--group", f"{name}={name}", "--differences", 1, "--metric", "rouge-l,length"
        return compared(*flags, "--control", "shuffled", systems=systems)

    return run


def test_latex_compiles_and_prints_names_headings_and_stories_as_text(nasty, typeset):
    outcome = nasty("--format", "latex")
    printed = typeset(outcome.stdout)
    assert printed.count("<script>") == printed.count("50%") == 4
    assert "pdfLaTeX prints ? for 好, 🙂" in outcome.stderr


def test_no_character_stops_latex(typeset):
    characters = [*range(0x20, 0x7F), *range(0xA0, 0x500), *range(0x1E00, 0x2300)]
    assert "xyz" in typeset(" ".join(latex_text(chr(code)) for code in characters) + " xyz")


def test_a_story_is_no_formula_in_a_spreadsheet(nasty):
    _, row = csv.DictReader(io.StringIO(nasty("--format", "csv").stdout))
    assert (row["story"], row["system"][:2]) == (f"'{NASTY}", "'@")


def test_a_name_is_text_in_a_plot_whatever_matplotlibs_settings(compared, albums):
    import matplotlib

    systems = dict.fromkeys([r"$\bad$", r"$\input$ <script>"], albums.predictions)
    with matplotlib.rc_context({"text.usetex": True}):
        assert compared("--plot", "plot.svg", "--metric", "rouge-l", systems=systems).status == 0
    drawn = Path("plot.svg").read_text()
    assert r"$\input$ &lt;script&gt;" in drawn and "<script" not in drawn


def test_a_plot_can_be_drawn_again_in_each_format(compared):
    for name in ("plot.png", "plot.png", "plot.PDF"):
        assert compared("--plot", name, "--metric", "rouge-l").status == 0
    assert Image.open("plot.png").width > 1000 and Path("plot.PDF").read_bytes()[:4] == b"%PDF"


def test_the_plot_draws_the_paired_interval_that_scipy_gives(make_albums):
    many = make_albums(60)
    systems = [many.system(1), many.system(2, skill=0.6)]
    result = compare(systems, references=many.humans, metrics=["rouge-l"], resamples=20_000)
    one, two = (np.array([i["rouge-l"] for i in s.per_item.values()]) for s in result.systems)
    expected = stats.bootstrap([two - one], np.mean, method="percentile", rng=0)
    [axes] = figure(Layout(result, 2), result.systems[1:]).axes
    [line] = axes.collections[0].get_segments()
    assert line[:, 0] == pytest.approx(expected.confidence_interval, abs=0.15)
    assert axes.lines[-1].get_xdata() == pytest.approx([np.mean(two - one)])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--group", "Ours"), "Write HEADING=NAME,NAME"),
        (("--group", "Ours=god"), "The rows are: short, good, long"),
        (("--group", "A=good", "--group", "B=good"), "good is in both A and B"),
        (("--decimals", -1), "0 to 10"),
        (("--differences", 0), "--differences cannot be 0"),
        (("--plot", "plot.doc"), ".pdf, .svg or .png"),
        (("--differences", 1, "--per-item", "--format", "csv"), "CSV holds one table"),
    ],
)
def test_a_bad_flag_says_what_is_allowed(compared, refusal, flags, message):
    assert message in refusal(compared(*flags))


def test_json_with_another_format_is_refused(compared):
    outcome = compared("--metric", "length", "--json", "--format", "latex")
    assert outcome.status == 1 and "--format latex has no effect" in outcome.stderr
