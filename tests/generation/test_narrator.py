import json
import re
from pathlib import Path

import pytest
import torch

from storyctl.api import Batch, DecoderContext, Photo, Request, Story, as_prose, load, words_of
from storyctl.testing import check_decoder
from storyctl_plugins.decoders.pretrained.narrator import Narrator, NarratorOptions
from storyctl_plugins.generators import storyteller
from support.tiny_models import save_tiny_lm
from support.toys import log_events

EXAMPLES = Path(__file__).parents[2] / "examples" / "workspace" / "data" / "photos"


def narrator_of(folder, **settings):
    options = Narrator.pinned_options(NarratorOptions(model=str(folder), **settings))
    context = DecoderContext(tokenizer=Narrator.fit_tokenizer(options, ()), streams={})
    return Narrator(options, context).eval()


def log_probs(decoder, descriptions, sentences):
    photos = tuple(Photo(str(n), description=text) for n, text in enumerate(descriptions))
    batch = Batch.of([Story(id="", photos=photos, sentences=sentences)], {}, torch.device("cpu"))
    tokens = [[*decoder.tokenizer.encode(s), decoder.tokenizer.end] for s in sentences]
    return decoder.log_probs(batch, [tokens])


@pytest.mark.parametrize("family", ["gpt2", "llama", "image-text"])
def test_it_keeps_the_contract(tmp_path, tiny_vlm, family):
    folder = tiny_vlm if family == "image-text" else save_tiny_lm(tmp_path / "model", family)
    assert check_decoder(Narrator, model=str(folder)) is None


def test_its_probabilities_are_the_models_own_for_the_documented_prompt(tiny_lm):
    decoder = narrator_of(tiny_lm, rank=0)
    ours = log_probs(decoder, ["a [red] rose", "THE SEA."], ("we left .", "i swam ."))
    text = (
        "<start>Photos: A (red) rose. The sea.\nTell the story of these photos.\n"
        "[A (red) rose.] We left.\n[Last: The sea.] I swam.\n"
    )
    tokens = torch.tensor([decoder.tokenizer.inner.encode(text)])
    theirs = (
        decoder.model.whole(tokens).logits[0, :-1].log_softmax(1).gather(1, tokens[0, 1:, None])
    )
    torch.testing.assert_close(ours[-5:], theirs[-5:, 0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_merged_adapters_give_the_same_probabilities(tmp_path, family):
    trained = narrator_of(save_tiny_lm(tmp_path / "model", family), rank=2, alpha=6)
    told = ["A car."], ("We left early.",)
    before = log_probs(trained, *told)
    for weight in trained.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.1)
    context = DecoderContext(tokenizer=trained.tokenizer, streams={})
    merged = Narrator(trained.options, context, merged=trained.state_dict())
    torch.testing.assert_close(
        log_probs(merged, *told), log_probs(trained, *told), atol=1e-4, rtol=0
    )
    assert not torch.allclose(before, log_probs(merged, *told), atol=1e-2)


def test_the_first_sentence_knows_the_last_photo(tiny_lm):
    decoder, told = narrator_of(tiny_lm), ("We left.", "We swam.")
    first, second = (log_probs(decoder, ["A car.", last], told) for last in ("A sea.", "A wall."))
    assert not torch.allclose(first[:3], second[:3])


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_bfloat16_adapters_give_nearly_the_float32_gradient(tmp_path, family):
    folder, gradients = save_tiny_lm(tmp_path / "model", family), []
    for dtype in ("fp32", "bf16"):
        torch.manual_seed(0)
        decoder = narrator_of(folder, dtype=dtype)
        weights = [weight for weight in decoder.parameters() if weight.requires_grad]
        torch.manual_seed(0)
        for weight in weights:
            torch.nn.init.normal_(weight, std=0.05)
        total = log_probs(decoder, ["A car."], ("We left early.",)).sum()
        gradients.append(torch.cat([g.flatten() for g in torch.autograd.grad(total, weights)]))
    assert (gradients[0] - gradients[1]).norm() < 0.2 * gradients[0].norm()


@pytest.mark.parametrize(
    ("tokens", "prose"),
    [
        ("i ca n't wait , it 's christmas !", "I can't wait, it's Christmas!"),
        (
            "`` hello , '' we said . it cost $ 5 ( really ) .",
            '"Hello," we said. It cost $5 (really).',
        ),
        ("the kids ' toys ... were gon na break", "The kids' toys... were gonna break"),
        ("Already prose, in july .", "Already prose, in july ."),
    ],
)
def test_vist_tokens_become_prose_with_the_same_words(tokens, prose):
    assert as_prose(tokens) == prose and words_of(prose) == words_of(tokens)


def test_it_trains_on_the_one_loop_with_rewards_and_needs_no_photos(storyctl, tiny_lm):
    for photo in Path("data").glob("*.png"):
        photo.unlink()
    flags = "--decoder narrator --reward cider --objective grpo --run run --set mle.rate=0.01 "
    flags += "--set mle.steps=12 --set rl.steps=1 --set search.max_length=8 --set rl.max_length=8"
    outcome = storyctl("train", "--model", tiny_lm, *flags.split())
    assert outcome.status == 0, outcome.stderr
    losses = [event["loss"] for event in log_events("run", "validation") if event["stage"] == "mle"]
    assert losses[-1] < 0.9 * losses[0] and "kl" in log_events("run", "training")[-1]
    again = storyctl("sample", "--run", "run", "--split", "val", "--json").json["stories"]
    assert again == json.loads(Path("preds.json").read_text())["stories"]
    assert again[0]["descriptions"] == [f"It is {name[:-4]}." for name in again[0]["photos"]]


def test_the_default_keeps_every_released_flag_and_setting(storyctl, tiny_storyteller, tiny_vlm):
    Path("storyctl.toml").write_text(f'[describer]\nmodel = "{tiny_vlm}"\n')

    def told(*flags):
        return storyctl("sample", "data/red.png", *flags, "--json").json

    plain = told("data/blue.png")
    assert plain["source"]["generator"] == "storyteller" and "run" not in plain["source"]
    Path("more.toml").write_text("[decoder]\nrank = 2")
    named = told("data/blue.png", "--model", "default", "--config", "more.toml")
    assert named["stories"] == plain["stories"]
    for flags in (
        ["--tone", "sad"],
        ["--prompt", "Rhyme."],
        ["--set", "decoder.next_prompt=More."],
    ):
        assert told("data/blue.png", *flags)["stories"] != plain["stories"]
    assert told("--set", "decoder.tiles=true")["source"]["describer"]["decoder"]["tiles"]
    assert [len(told(*f)["stories"][0]["sentences"]) for f in ([], ["--sentences", 2])] == [3, 2]
    assert len(told("--samples", 3)["stories"]) == 3
    assert told("--rerank", "expressiveness")["source"]["reranking"]["scores"]
    named = told("--set", f"decoder.model={tiny_vlm}", "--max-length", 6)
    assert named["source"]["generator"] == "vlm" and "descriptions" not in named["stories"][0]


def test_the_vist_baseline_takes_a_tone_but_no_note(storyctl, tiny_storyteller, tiny_vlm):
    Path("storyctl.toml").write_text(f'[describer]\nmodel = "{tiny_vlm}"\n')
    command = ["sample", "data/red.png", "--model", "vist", "--json"]
    plain = storyctl(*command).json
    assert plain["source"]["generator"] == "vist" and len(plain["stories"][0]["sentences"]) == 4
    assert plain["source"]["describer"]["decoder"]["prompt"].startswith("Write a short caption")
    assert storyctl(*command, "--tone", "sad").json["source"]["decoder"]["tone"] == "sad"
    refused = storyctl(*command, "--about", "Ana's day")
    assert refused.status != 0 and "--model default" in refused.stderr


def test_each_photo_comes_with_the_names_that_are_still_unused(tiny_lm, monkeypatch):
    decoder, read = narrator_of(tiny_lm, rank=0, remind_names=True), []
    ids_of = decoder.tokenizer.ids_of
    monkeypatch.setattr(decoder.tokenizer, "ids_of", lambda text: read.append(text) or ids_of(text))
    photos = (Photo("1", description="A car."), Photo("2", description="A swim with Oyelaran."))
    told = ("We left with Ingrid.", "We swam.")
    story = Story(id="", photos=photos, sentences=told, about="The trip of Ingrid and Tuomas")
    tokens = [[*decoder.tokenizer.encode(s), decoder.tokenizer.end] for s in told]
    decoder.log_probs(Batch.of([story], {}, torch.device("cpu")), [tokens])
    assert [text.rpartition("\n")[2] for text in read if text.endswith("]")] == [
        "[A car. Names: Ingrid, Tuomas.]",
        "[Last: A swim with Oyelaran. Names: Tuomas, Oyelaran.]",
    ]


@pytest.mark.parametrize("run", [storyteller.RUN, storyteller.VIST_RUN], ids=lambda run: run.name)
def test_a_shipped_adapter_is_small_and_names_no_folder(run):
    text = (run / "run.json").read_text()
    assert sum(f.stat().st_size for f in run.rglob("*") if f.is_file()) <= 15e6
    assert json.loads(text)["finished"] and json.loads(text)["data"]["path"] == "stories.jsonl"
    assert '"/' not in text


def test_the_real_storyteller_tells_real_photos_in_prose(hub_model):
    hub_model("HuggingFaceTB/SmolVLM-500M-Instruct")
    teller, photos = load(), [EXAMPLES / "cat.jpg", EXAMPLES / "coffee.jpg"]
    story = teller.generate(photos)
    assert "cat" in story.photos[0].description and "coffee" in story.photos[1].description
    assert "cat" in story.sentences[0] and len(story.sentences) == 2
    assert all(re.fullmatch(r"[A-Z][^\[\]]+\w[.!?]", sentence) for sentence in story.sentences)
    assert not re.search(r"\b(?:image|location)\b", story.text)
    noted = teller.generate(photos, about="Sunday with Ottoline and her cat Biscotti").text
    assert "Ottoline" in noted and "Biscotti" in noted

    slipped = "Along came Ottolene, Alon and Biscottis for Christmas."
    request = Request(id="", photos=(), sentences=1, about="Ottoline, Alon, Christa and Biscotti")
    respelt = teller._generator._respelt(slipped, request)
    assert respelt == "Along came Ottoline, Alon and Biscotti for Christmas."
