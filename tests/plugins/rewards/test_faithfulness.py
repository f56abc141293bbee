import json
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from storyctl.api import Photo, RewardContext, Story, StoryctlError
from storyctl.rewards import Examples, shortened
from storyctl.testing import check_reward
from storyctl_plugins.rewards.faithfulness.models import WordModel
from storyctl_plugins.rewards.faithfulness.reward import DEBERTA, MINILM, Faithfulness
from support.described import change_lines, write_described
from support.judging import judge, prepared, story

DESCRIPTIONS = ("A woman and two dogs in a backyard.", "People walk along a street.")
ALBUM = Story(
    id="walk",
    sentences=("We ate at a restaurant.", "Then came the fireworks."),
    photos=tuple(Photo(str(n), description=text) for n, text in enumerate(DESCRIPTIONS)),
    about="Will and Zoë's picnic with Grandma",
)
# The words that the stand-in encoder finds alike, with their cosines.
ALIKE = {"village": ("street", 0.6), "mother": ("woman", 0.9), "garden": ("backyard", 0.9)}

INVENTIONS = {
    "We ended the day at the restaurant.": ["restaurant"],
    "Everyone loved the fireworks!": ["fireworks"],
    "We finished in first place.": ["first place"],
    "My mother had fun.": ["mother"],
    "We met Marco there.": ["marco"],
    "Marco's dog came too.": ["marco"],
    "we met david and [female] there .": ["david", "[female]"],
}
SUPPORTED = [
    "What a fun day, and everyone had the best time enjoying the view.",
    "We won't forget it, and I couldn't stop smiling.",
    "The first place we saw was the street.",
    "Our dog walked with Will and Zoë.",
    "Granny loved the picnic in the garden.",
]


def vector(word):
    own = np.random.default_rng(zlib.crc32(word.encode())).normal(size=384)
    if word not in ALIKE:
        return own / np.linalg.norm(own)
    other, cosine = vector(ALIKE[word][0]), ALIKE[word][1]
    own -= (own @ other) * other
    return cosine * other + np.sqrt(1 - cosine**2) * own / np.linalg.norm(own)


@pytest.fixture
def model(tiny_berts, monkeypatch):
    """An encoder to which all words are unrelated, except those of `ALIKE`."""
    monkeypatch.setattr(WordModel, "_encode", lambda self, words: np.array([*map(vector, words)]))
    return str(tiny_berts / "bare")


@pytest.fixture(scope="module")
def sceptic(tiny_berts, tmp_path_factory):
    """An entailment model that always gives contradiction 0.6 and entailment 0.1."""
    folder, labels = tmp_path_factory.mktemp("sceptic"), ["NEUTRAL", "ENTAILMENT", "CONTRADICTION"]
    config = transformers.AutoConfig.from_pretrained(tiny_berts / "bare")
    config.id2label = dict(enumerate(labels))
    network = transformers.BertForSequenceClassification(config)
    network.classifier.weight.data.zero_()
    network.classifier.bias.data = torch.tensor([0.3, 0.1, 0.6]).log()
    network.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(tiny_berts / "bare").save_pretrained(folder)
    return str(folder)


def unsupported(sentences, model):
    reward = prepared("faithfulness", [ALBUM], model=model).reward
    return reward.unsupported_words([Examples([ALBUM]).of(ALBUM)], [list(sentences)])


def test_faithfulness_keeps_the_contract(tiny_berts, sceptic):
    options = {"model": str(tiny_berts / "bare"), "entailment_model": sceptic}
    assert check_reward(Faithfulness, **options) is None


def test_invented_things_relatives_and_names_are_found(model):
    assert unsupported(INVENTIONS, model) == list(INVENTIONS.values())


def test_words_of_telling_and_what_any_photo_or_the_note_gives_cost_nothing(model):
    assert judge("faithfulness", [ALBUM], *SUPPORTED, model=model) == [1] * len(SUPPORTED)


def test_each_invention_halves_the_value(model):
    values = {
        "A restaurant.": 0.5,
        "A restaurant, and more restaurants.": 0.5,
        "A restaurant with fireworks.": 0.25,
        "Three dogs.": 0.5**0.5,
        "A village.": 0.5**0.5,
        "": 0,
        "...": 0,
    }
    assert judge("faithfulness", [ALBUM], *values, model=model) == pytest.approx([*values.values()])


def test_a_first_sentence_judged_alone_has_the_later_photos_for_support(model):
    example = shortened(Examples([ALBUM]).of(ALBUM), 1)
    assert prepared("faithfulness", [ALBUM], model=model).values([example], [["A street."]]) == 1


def test_references_support_only_where_asked_for_or_where_nothing_is_described(model):
    bare = replace(ALBUM, photos=(Photo("0"), Photo("1")))
    told, options = ("The fireworks.", "A dog."), {"model": model, "entailment": False}
    assert judge("faithfulness", [ALBUM], *told, **options) == [0.5, 1]
    assert judge("faithfulness", [ALBUM], *told, **options, support="references") == [1, 0.5]
    assert judge("faithfulness", [bare], *told, **options) == [1, 0.5]
    with pytest.raises(StoryctlError, match="no descriptions of 0"):
        judge("faithfulness", [bare], *told, **options, support="descriptions")


def test_entailment_adds_its_doubt_to_sentences_that_name_something(model, sceptic):
    humans = [story("a", "A dog.", "A street.", "A house.")]
    told = ("A dog.", "A restaurant.", "We had fun.")
    values = judge("faithfulness", humans, *told, model=model, entailment_model=sceptic)
    assert values == pytest.approx([0.5**1.5, 0.5**2.5, 1])


def test_training_from_references_leaves_entailment_out(model, tmp_path):
    reward = Faithfulness(Faithfulness.Options(model=model, entailment_model="./absent"))
    reward.prepare(RewardContext(stories=[story("a", "A dog.")], folder=tmp_path))
    assert reward.signature()["support"] == "references" and "entailment" not in reward.signature()


def test_a_model_without_entailment_labels_is_refused(model):
    with pytest.raises(StoryctlError, match="does not load as an entailment model"):
        prepared("faithfulness", [], model=model, entailment_model=model, support="references")


def write(name, *sentences, **fields):
    record = {"id": "walk", "photos": ["0", "1"], "sentences": sentences} | fields
    Path(name).write_text(json.dumps(record) + "\n")
    return name


@pytest.fixture
def metric(model):
    return ["--metric", "faithfulness", "--set", f"metric.faithfulness.model={model}"]


def test_score_needs_no_human_story_and_signs_the_descriptions_and_the_note(storyctl, metric):
    def scored(**fields):
        file = write("told.jsonl", "We met Marco.", "A street.", **fields)
        return storyctl("score", file, *metric, "--json").json

    plain = scored(descriptions=DESCRIPTIONS)
    noted = scored(descriptions=DESCRIPTIONS, about="With Marco")
    other = scored(descriptions=["A dog.", "A cat."])
    assert [r["scores"]["faithfulness"] for r in (plain, noted, other)] == [75, 100, 50]
    assert len({result["signature"] for result in (plain, noted, other)}) == 3
    assert "faithfulness.support:descriptions" in plain["signature"]


def test_score_falls_back_on_references_and_says_so(storyctl, metric):
    told = write("told.jsonl", "A dog.", "A cat.")
    flags = [*metric, "--set", "metric.faithfulness.entailment=false"]
    refused = storyctl("score", told, *flags)
    assert refused.status and "no descriptions or references" in refused.stderr
    humans = write("humans.jsonl", "A street.", "Some dogs.")
    result = storyctl("score", told, *flags, "--references", humans, "--json").json
    assert result["scores"]["faithfulness"] == 75
    assert "faithfulness.support:references" in result["signature"]
    assert "faithfulness.references:photo" in result["signature"]


def test_the_comparison_page_marks_and_explains_unsupported_words(storyctl, metric):
    one = write("one.jsonl", "A dog.", "A street.", descriptions=DESCRIPTIONS)
    two = write("two.jsonl", "Marco came in first place.", "A street.", descriptions=DESCRIPTIONS)
    assert storyctl("compare", one, two, *metric, "--html", "page.html").status == 0
    legend, stories = Path("page.html").read_text().split('<div id="items"')
    marked = '<mark class="unsupported">{}</mark>'.format
    assert f"{marked('Marco')} came in {marked('first place')}." in stories
    assert stories.count('class="unsupported"') == 2
    assert f"{marked('Unsupported')}: " in legend


CANDIDATES = """
from storyctl.api import Generation, Generator, PluginSpec, hookimpl

class Namer(Generator):
    honours = ("seed",)
    reads_notes = True

    def generate(self, requests, search):
        names = ["Marco", "Zoë", "Tess"] * len(requests)
        return [Generation((f"We met {n}.",) * r.sentences) for r, n in zip(requests, names)]

@hookimpl
def storyctl_generators():
    return [PluginSpec("namer", "", f"{__name__}:Namer")]
"""


def test_reranking_keeps_the_name_of_the_note_and_never_peeks(storyctl, model, tmp_path):
    write_described(tmp_path, photos=True)
    change_lines(tmp_path, lambda record: record | {"about": "A walk with Zoë"})
    Path("namer.py").write_text(CANDIDATES, encoding="utf-8")
    command = ["--plugin", "namer.py", "sample", "--data", "data", "--split", "test"]
    command += ["--generator", "namer", "--samples", 3, "--rerank", "faithfulness", "--json"]
    command += ["--set", f"reward.faithfulness.model={model}"]
    command += ["--set", "reward.faithfulness.entailment=false"]
    kept = storyctl(*command).json
    assert {text for told in kept["stories"] for text in told["sentences"]} == {"We met Zoë."}
    assert kept["source"]["reranking"]["used_references"] is False

    change_lines(tmp_path, lambda record: record | {"descriptions": None})
    refused = storyctl(*command)
    assert refused.status and "no descriptions" in refused.stderr
    oracle = storyctl(*command, "--set", "reward.faithfulness.support=references").json
    assert oracle["source"]["reranking"]["used_references"] is True


@pytest.mark.slow
def test_a_narrator_trains_on_faithfulness_to_its_descriptions(storyctl, model, tiny_lm, tmp_path):
    write_described(tmp_path)
    command = ["train", "--decoder", "narrator", "--model", tiny_lm, "--steps", 1, "--run", "run"]
    command += ["--reward", "faithfulness", "--set", f"reward.faithfulness.model={model}"]
    command += ["--set", "search.max_length=4", "--set", "search.min_length=2"]
    outcome = storyctl(*command)
    assert outcome.status == 0, outcome.stderr
    [run] = (json.loads(path.read_text()) for path in Path("run").rglob("run.json"))
    assert run["rewards"]["faithfulness"]["support"] == "descriptions"


def test_the_real_models_tell_inventions_from_telling_and_paraphrase(hub_model):
    hub_model(MINILM)
    hub_model(DEBERTA)
    unlisted = {"We rented a kayak.": ["kayak"], "The puppy was utterly magnificent.": []}
    expected = INVENTIONS | unlisted | {sentence: [] for sentence in SUPPORTED[:4]}
    assert dict(zip(expected, unsupported(expected, MINILM), strict=True)) == expected

    humans = [story("a", "A white dog sleeps beside a black cat.", photos=["photo"])]
    [right], [swapped] = (
        judge("faithfulness", humans, f"A {colour} dog sleeps.") for colour in ("white", "black")
    )
    assert right > 0.8 and swapped < 0.4
