"""Each page's `storyctl` commands run, in order, on toy data under the names that the page uses.

Small models stand in for large ones, and every stage takes one step.
"""

import json
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import h5py
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from fixtures.paragraphs import tsv_line
from manual.pages import PAGES, ROOT, code_blocks, commands
from manual.values import faults_in
from storyctl import registry
from storyctl.commands.main import run
from storyctl.study.design import Key
from storyctl_plugins.decoders.pretrained import vlm
from study.conftest import write_answers
from support.tiny_models import save_tiny_lm
from support.toys import SENTENCES, write_workspace

# These need the real datasets, and hours. Their flags and values are checked.
ONLY_PARSED = [ROOT / "benchmarks" / "README.md", ROOT / "docs" / "storyteller.md"]
# So are those of single commands that need Java or a real judge.
NOT_RUN = ("--engine reference", "--metric spice", "--metric judge")
# This one runs on the example workspace, in test_getting_started.py.
RUN_ELSEWHERE = [ROOT / "docs" / "getting-started.md"]
SETTINGS = """
[train]
steps = 1
[mle]
batch_size = 2
[rl]
batch_size = 1
samples = 2
max_length = 7
[search]
max_length = 7
[reward]
coherence = {{ model = "{bert}" }}
grounding = {{ model = "{clip}" }}
arel = {{ filters = 2 }}
[describer]
model = "{vlm}"
[metric]
coherence = {{ model = "{bert}" }}
"""
SMALLER = {
    "--backbone resnet152": "--backbone resnet18",
    "--backbone resnet50": "--backbone resnet18",
    "--backbone google/siglip-base-patch16-224": "--backbone resnet18",
    "extract --config": "extract --backbone resnet18 --config",
    "experiment examples/recipes/vist.toml": "experiment examples/recipes/vist.toml "
    "--set encoder.backbone=resnet18",
    "--encoder regions": "--encoder regions --set encoder.size=64",
    "doctor --recipe": "doctor --set encoder.backbone=resnet18 --recipe",
    "doctor --download": "doctor --set encoder.backbone=resnet18 --download",
    "distilbert/distilgpt2": "tiny-lm",
    "--encoder descriptions": "--encoder descriptions --set encoder.text_encoder=tiny-bert",
    "--model HuggingFaceTB/SmolVLM-256M-Instruct": "--model tiny-vlm",
    "http://localhost:8000/v1": "{server}",
}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, hub_model, tiny_berts, tiny_clip, tiny_vlm):
    hub_model("timm/resnet18.a1_in1k")
    write_workspace(folder := tmp_path_factory.mktemp("manual"))
    with chdir(folder):
        Path("storyctl.toml").write_text(
            SETTINGS.format(bert=tiny_berts / "headed", clip=tiny_clip, vlm=tiny_vlm)
        )
        shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("workspace"))
        Path("tiny-lm").mkdir()
        save_tiny_lm(Path("tiny-lm"))
        shutil.copytree(tiny_berts / "bare", "tiny-bert")
        shutil.copytree(tiny_vlm, "tiny-vlm")
        write_photos()
        write_paragraphs()
        write_imports()
        assert run(["extract", "--backbone", "resnet18"]) == 0
        assert run(["train", "--set", "decoder.hidden=8", "--run", "runs/first"]) == 0
        assert run(["sample", "--output", "baseline.json"]) == 0
        write_texts()
        write_descriptions()
        write_pairs()
    return folder


def write_photos():
    pillow_heif.register_heif_opener()
    Path("holiday").mkdir()
    for name in ("a.jpg", "b.heic", "c.png", "holiday/1.jpg", "holiday/2.jpg"):
        Image.new("RGB", (32, 32), "red").save(name)


def write_paragraphs():
    splits = ("train", "train", "train", "val", "test")
    records = (
        {"id": n, "split": splits[n // 2], "photos": [f"p/{n}.png"], "sentences": [text, "it is ."]}
        for n, text in enumerate([*SENTENCES.values()] * 2)
    )
    Path("paragraphs.jsonl").write_text("\n".join(map(json.dumps, records)))
    Path("p").mkdir()
    for number, colour in enumerate([*SENTENCES] * 2):
        Image.new("RGB", (32, 32), colour).save(f"p/{number}.png")


def write_descriptions():
    records = map(json.loads, Path("data/stories.jsonl").read_text().splitlines())
    described = (record | {"descriptions": record["photos"]} for record in records)
    Path("described.jsonl").write_text("\n".join(map(json.dumps, described)))


def write_pairs():
    records = map(json.loads, Path("data/stories.jsonl").read_text().splitlines())
    pairs = (
        {"id": r["id"], "chosen": r["sentences"], "rejected": r["sentences"][::-1]} for r in records
    )
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))


def write_imports():
    features, boxes = np.ones((10, 2, 4), np.float32), np.full((10, 2, 4), 9, np.float32)
    Path("regions.tsv").write_text("".join(map(tsv_line, range(10), features, boxes)))
    with h5py.File("features.h5", "w") as file:
        file["feats"], file["boxes"] = features, boxes
    Path("list.txt").write_text("\n".join(f"{n}.png" for n in range(10)))
    Path("results.json").write_text(json.dumps({n: ["a dog", "a cat"] for n in range(10)}))
    Path("resnet_features/fc/train").mkdir(parents=True)
    for colour in SENTENCES:
        np.save(f"resnet_features/fc/train/{colour}.npy", features[0, 0])


def write_texts():
    for name in ("mine", "a0", "a1", "b0", "b1", "prediction_test"):
        shutil.copy("baseline.json", f"{name}.json")
    references = {}
    for story in json.loads(Path("baseline.json").read_text())["references"]:
        references.setdefault(story["album"], []).append(" ".join(story["sentences"]))
    Path("test_reference.json").write_text(json.dumps(references))
    for name in ("train", "val"):
        shutil.copy("data/stories.jsonl", f"{name}-stories.jsonl")


def storyctl_lines(page):
    # The launcher has tests of its own.
    lines = (
        line.replace("torchrun --nproc-per-node 2 -m storyctl --", "storyctl")
        for line in commands(page)
    )
    return [line for line in lines if line.startswith("storyctl ")]


@pytest.fixture
def example_package(tmp_path_factory, monkeypatch):
    """Its real entry point, without the network that building it would need."""
    import tomllib

    source = ROOT / "examples" / "plugin"
    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    (record := tmp_path_factory.mktemp("site") / "storyctl_example-1.0.dist-info").mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\n")
    points = (f"{name} = {target}" for name, target in project["entry-points"]["storyctl"].items())
    (record / "entry_points.txt").write_text("\n".join(["[storyctl]", *points]))
    for folder in (source, record.parent):
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")
    registry.discover.cache_clear()
    yield source
    registry.use_files(())
    registry.discover.cache_clear()


@pytest.mark.parametrize(
    "page",
    [
        p
        for p in PAGES
        if p not in ONLY_PARSED + RUN_ELSEWHERE and (storyctl_lines(p) or code_blocks(p, "python"))
    ],
    ids=lambda p: p.name,
)
def test_a_pages_commands_run(
    page, prepared, example_package, storyctl, tiny_vlm, tiny_storyteller, monkeypatch, server
):
    shutil.copytree(prepared, ".", dirs_exist_ok=True)
    for device in vlm.DEFAULT_MODELS:
        monkeypatch.setitem(vlm.DEFAULT_MODELS, device, str(tiny_vlm))
    if page.name in ("README.md", "stories.md"):
        shutil.rmtree("runs")
    for code in code_blocks(page, "python"):
        if code.startswith("# "):
            Path(code.split()[1]).write_text(code)
        else:
            exec(code, {})
    for line in storyctl_lines(page):
        if any(flag in line for flag in NOT_RUN):
            assert faults_in(line) == [], line
            continue
        for large, small in SMALLER.items():
            line = line.replace(large, small)
        line = line.replace("{server}", server.url)
        if "study report" in line:
            key = Key.read(Path("study-key.json"))
            for rater in key.raters:
                write_answers(key, rater, answer=lambda _, asked: "AB"[len(asked.item) % 2])
        outcome = storyctl(*shlex.split(line, comments=True)[1:])
        assert outcome.status == 0 and outcome.stdout, f"{line}\n{outcome.stdout}{outcome.stderr}"


@pytest.mark.parametrize("page", ONLY_PARSED, ids=lambda page: page.name)
def test_the_other_pages_name_real_flags_values_and_scripts(page):
    for line in storyctl_lines(page):
        assert faults_in(line) == [], line
    words = page.read_text("utf-8").replace("`", " ").split()
    assert all((ROOT / w).exists() for w in words if w.startswith(("benchmarks/", "examples/")))


@pytest.mark.parametrize(
    "line",
    [
        "storyctl sample --beam wide",
        "storyctl sample --set search.beam=0",
        "storyctl train --set mle.speed=1",
        "storyctl train --decoder gpt",
        "storyctl compare a.json --metric cidre",
        "storyctl study agreement a.csv --protocol vist",
    ],
)
def test_a_bad_value_in_those_pages_would_be_found(line):
    assert len(faults_in(line)) == 1


@pytest.mark.slow
def test_the_example_package_keeps_the_contracts_and_imports_only_the_api(example_package):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", example_package],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout
    source = "".join(file.read_text() for file in example_package.glob("storyctl_example/*.py"))
    assert source.count("from storyctl") == source.count("from storyctl.api import") > 0
