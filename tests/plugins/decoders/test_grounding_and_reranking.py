import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image

from storyctl.api import score, tally
from storyctl.testing import check_reward
from storyctl_plugins.rewards.dual_encoder import SIGLIP
from storyctl_plugins.rewards.grounding import Grounding

PHOTOS = Path(__file__).parents[3] / "examples" / "workspace" / "data" / "photos"


def write_predictions(stories):
    records = [
        {"id": n, "photos": [*photos], "sentences": [*texts]}
        for n, (photos, texts) in stories.items()
    ]
    Path("stories.json").write_text(json.dumps(records))
    return "stories.json"


def test_grounding_keeps_the_contract(tiny_clip):
    assert check_reward(Grounding, model=str(tiny_clip)) is None


def test_grounding_is_the_models_own_cosine_and_needs_no_references(storyctl, hub_model):
    hub_model(SIGLIP)
    texts = ["A tabby cat.", "A cup of coffee."]
    file = write_predictions({"right": (["cat.jpg"], texts[:1]), "wrong": (["cat"], texts[1:])})
    result = score(file, metrics=["grounding"], data=PHOTOS)

    inputs = transformers.AutoProcessor.from_pretrained(SIGLIP)(
        text=texts, images=Image.open(PHOTOS / "cat.jpg"), padding="max_length", return_tensors="pt"
    )
    with torch.no_grad():
        theirs = transformers.AutoModel.from_pretrained(SIGLIP)(**inputs)
    right, wrong = (100 * theirs.text_embeds @ theirs.image_embeds[0]).tolist()
    found = [result.per_item[name]["grounding"] for name in ("right", "wrong")]
    assert found == pytest.approx([right, wrong], abs=0.1) and right > wrong + 5
    assert "refs:none" in result.signature and f"grounding.model:{SIGLIP}@" in result.signature


def test_photos_are_cached_and_missing_ones_are_named(storyctl, tiny_clip, colours, monkeypatch):
    file = write_predictions({"1": (["red.png", "gone.png"], ["a rose .", "a wall ."])})
    flags = ["--metric", "grounding", "--set", f"metric.grounding.model={tiny_clip}", "--json"]
    first = storyctl("score", file, *flags)
    assert "1 sentence had no usable photo" in first.stderr
    monkeypatch.setattr("storyctl_plugins.encoders.backbone.BackboneEncoder.load", None)
    shutil.move(colours, "elsewhere")
    assert "--data" in storyctl("score", file, *flags).stderr
    assert (
        storyctl("score", file, *flags, "--data", "elsewhere").json["scores"]
        == first.json["scores"]
    )
    assert "no references" in storyctl("score", file, "--metric", "cider").stderr


@pytest.fixture
def sample(storyctl, tiny_vlm, tiny_clip, colours):
    def run(*flags):
        model = ["--model", tiny_vlm]
        if "--rerank" in flags:
            model += ["--set", f"reward.grounding.model={tiny_clip}"]
        return storyctl("sample", colours, *model, "--max-length", 4, *flags, "--json")

    return run


def groundings(stories, clip, data):
    records = {s["id"]: (s["photos"], s["sentences"]) for s in stories}
    options = {"grounding": {"model": str(clip)}}
    files = (write_predictions({name: story}) for name, story in records.items())
    return [
        score(f, metrics=["grounding"], set={"metric": options}, data=data).scores["grounding"]
        for f in files
    ]


def test_reranking_by_story_keeps_the_best_of_the_same_samples(sample, tiny_clip, colours):
    every = sample("--samples", 4).json["stories"]
    kept = sample("--samples", 4, "--rerank", "grounding", "--set", "search.rerank_by=story").json
    values = groundings(every, tiny_clip, colours)
    assert len({tuple(story["sentences"]) for story in every}) == 4
    assert kept["stories"][0]["sentences"] == every[values.index(max(values))]["sentences"]
    [recorded] = kept["source"]["reranking"]["scores"].values()
    assert recorded["grounding"] == pytest.approx(max(values), abs=1e-3)


def test_reranking_by_sentence_follows_the_mix(sample):
    def grounding(*mix):
        flags = [part for reward in mix for part in ("--rerank", reward)]
        [scores] = sample("--samples", 6, *flags).json["source"]["reranking"]["scores"].values()
        return scores["grounding"]

    assert grounding("grounding", "expressiveness=0.1") > grounding("grounding=-1") + 2


def test_reranking_warns_once_of_all_that_grounding_cut(sample, monkeypatch):
    monkeypatch.setattr(
        "storyctl_plugins.rewards.dual_encoder.Towers.tally_cut",
        lambda self, texts, measure: tally("cut", len(texts), "text", "got cut"),
    )
    assert sample("--samples", 2, "--rerank", "grounding").stderr.count("texts got cut") == 1


def test_reranking_by_references_is_refused_without_them(sample):
    assert "Cannot rerank by cider without human stories" in sample("--rerank", "cider").stderr
    assert "has no effect" in sample("--rerank", "grounding", "--greedy").stderr


def test_the_page_shows_photos_above_their_sentences_as_text(storyctl, colours, page):
    nasty = '<script>alert("x")</script> & </td> <img src=http://example.invalid/x>'
    for name, last in {"one": nasty, "two": "the sky ."}.items():
        stories = {
            n: (["red.png", p], ["a red rose .", last])
            for n, p in enumerate(["blue.png", "green.png"])
        }
        Path(write_predictions(stories)).rename(f"{name}.json")
    flags = ["--references", colours / "stories.jsonl", "--protocol", "per-photo", "--subset"]
    flags += ["--metric", "rouge-l", "--html", "page.html", "--no-clean"]
    lines = [json.loads(line) for line in (colours / "stories.jsonl").read_text().splitlines()]
    assert any(line["photos"] == ["red.png", "green.png"] for line in lines)
    outcome = storyctl("compare", "one.json", "two.json", *flags)
    assert outcome.status == 0, outcome.stderr

    page.goto(Path("page.html").absolute().as_uri())
    story = page.locator(".story").first
    assert story.locator("tbody tr").count() == 3 and "ROUGE-L" in story.inner_text()
    photo, sentence = story.locator("img").nth(1), story.locator("tbody td").nth(1)
    assert sentence.inner_text() == nasty and photo.evaluate("photo => photo.naturalWidth") == 16
    above, below = photo.bounding_box(), sentence.bounding_box()
    assert above["y"] < below["y"] and abs(above["x"] - below["x"]) < 12


def test_sample_writes_a_page_too(sample, page):
    assert sample("--samples", 2, "--html", "page.html").status == 0
    page.goto(Path("page.html").absolute().as_uri())
    assert (page.locator("img").count(), page.locator("figcaption").count()) == (10, 10)
