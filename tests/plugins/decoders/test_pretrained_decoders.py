import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from generate_each_sentence import generate_stories
from safetensors.torch import load_file

from storyctl.search.beam import generate
from storyctl.search.settings import SearchOptions
from storyctl.testing import check_decoder
from storyctl_plugins.decoders.pretrained import memory
from storyctl_plugins.decoders.pretrained.prefix_lm import PrefixLm
from storyctl_plugins.decoders.pretrained.vlm import Vlm, VlmOptions
from support.decoders import batch_of, vlm_of
from support.tiny_models import save_tiny_lm, save_tiny_vlm
from support.toys import SENTENCES, log_events

SHORT = ["--max-length", 6]
SMOL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PHOTOS = Path(__file__).parents[3] / "examples" / "workspace" / "data" / "photos"


@pytest.mark.parametrize("family", ["idefics3", "llava"])
def test_the_vlm_decoder_keeps_the_contract(tmp_path, family):
    assert check_decoder(Vlm, model=str(save_tiny_vlm(tmp_path / "model", family))) is None


@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2"])
def test_the_prefix_decoder_keeps_the_contract(tmp_path, family):
    assert check_decoder(PrefixLm, model=str(save_tiny_lm(tmp_path, family)), hidden=8) is None


@pytest.mark.parametrize("family", ["idefics3", "llava"])
def test_probabilities_are_those_of_the_models_own_chat(tmp_path, colours, family):
    from storyctl.api import open_photo
    from storyctl_plugins.decoders.pretrained.processor import answer, question

    decoder = vlm_of(folder := save_tiny_vlm(tmp_path / "model", family), rank=0, tone="sad")
    paths, texts = (
        [colours / "red.png", colours / "blue.png"],
        [SENTENCES["red"], SENTENCES["blue"]],
    )
    sentences = [[*decoder.tokenizer.encode(text), decoder.tokenizer.end] for text in texts]
    ours = decoder.log_probs(batch_of((paths, 2)), [sentences])[-len(sentences[1]) :]

    prompts = decoder.options.prompts
    turns = [question(prompts["story"]), answer(texts[0]), question(prompts["next-photo"])]
    chat = decoder.processor.apply_chat_template([*turns, answer(texts[1])]).removesuffix("\n")
    inputs = decoder.processor(text=[chat], images=[[*map(open_photo, paths)]], return_tensors="pt")
    logits = transformers.AutoModelForImageTextToText.from_pretrained(folder)(**inputs).logits[0]
    theirs = logits[:-1].log_softmax(dim=1).gather(1, inputs["input_ids"][0, 1:, None])[:, 0]
    assert chat.count("Make it sad.") == 2
    torch.testing.assert_close(ours, theirs[-len(ours) :], atol=1e-4, rtol=1e-4)


def test_a_paragraph_and_a_story_share_a_batch(tiny_vlm, colours):
    decoder, options = vlm_of(tiny_vlm), SearchOptions(beam=3, min_length=1, max_length=4)
    stories = [([colours / "red.png"], 3), ([colours / "blue.png", colours / "red.png"], 2)]
    together = generate(decoder, batch_of(*stories), options)
    alone = [generate(decoder, batch_of(story), options)[0] for story in stories]
    assert [found.sentences for found in together] == [found.sentences for found in alone]
    assert [len(found.sentences) for found in together] == [3, 2]


def test_each_photo_is_encoded_once_and_samples_share_their_first_cue(tiny_vlm, colours):
    decoder, encoded, cued = vlm_of(tiny_vlm), [], []
    decoder.model.whole.model.vision_model.register_forward_hook(lambda *_: encoded.append(1))
    batch = batch_of(([colours / "red.png", colours / "blue.png"], 2)).take([0] * 5)
    options = SearchOptions(method="sample", max_length=3)
    first = generate(decoder, batch, options)
    decoder.model.body.register_forward_pre_hook(
        lambda _, __, given: cued.append(given["inputs_embeds"].shape[:2]), with_kwargs=True
    )
    assert generate(decoder, batch, options) == first
    assert len(encoded) == 2 and [rows for rows, tokens in cued if tokens > 1] == [1, 5]


@pytest.mark.parametrize(
    ("text", "closes"),
    [("We left.", True), ('He said "go!"', True), ("We met Mr.", False), ("It cost $3.", False)],
)
def test_a_sentence_closes_at_its_last_mark_only(tiny_vlm, text, closes):
    tokenizer = Vlm.fit_tokenizer(VlmOptions(model=str(tiny_vlm)), ())
    assert tokenizer.closes(tokenizer.encode(text)) is closes
    assert tokenizer.end not in tokenizer.encode(f"{text}<end_of_utterance>")


def test_photos_alone_give_a_story_and_one_photo_a_paragraph(storyctl, tiny_vlm, colours):
    story = storyctl("sample", colours, "--model", tiny_vlm, *SHORT, "--json").json
    assert [len(found["sentences"]) for found in story["stories"]] == [5]
    assert story["source"]["decoder"]["model"] == str(tiny_vlm)
    flags = ["--model", tiny_vlm, *SHORT, "--json"]
    plain = storyctl("sample", colours / "red.png", *flags).json["stories"][0]["sentences"]
    asked = storyctl("sample", colours / "red.png", "--prompt", "Rhyme.", *flags).json
    assert len(plain) == 4 and asked["stories"][0]["sentences"] != plain


def test_the_vlms_default_model_is_chosen_and_named(storyctl, tiny_vlm, colours, monkeypatch):
    from storyctl_plugins.decoders.pretrained import vlm

    monkeypatch.setattr(vlm, "DEFAULT_MODELS", dict.fromkeys(("cpu", "cuda"), str(tiny_vlm)))
    outcome = storyctl("sample", colours, "--generator", "vlm", *SHORT)
    assert outcome.status == 0 and f"Model: {tiny_vlm}, the default on" in outcome.stderr


def test_a_real_model_writes_what_generate_writes(hub_model):
    hub_model(SMOL)
    decoder, paths = vlm_of(SMOL, rank=0), [PHOTOS / "cat.jpg", PHOTOS / "coffee.jpg"]
    options = SearchOptions(
        **Vlm.defaults["search"] | {"block_ngrams": 0, "reuse_penalty": 0, "max_length": 30}
    )
    [found] = generate(decoder, batch_of((paths, 2)), options)
    sentences = tuple(map(decoder.tokenizer.decode, found.sentences))
    assert [sentences] == generate_stories(decoder, paths, options, count=1)
    assert all(sentence.endswith(".") for sentence in sentences) and "cat" in sentences[0].lower()


def test_lora_then_grpo_learn_and_the_adapter_reloads(storyctl, tiny_vlm, colours):
    flags = "--decoder vlm --reward relevance --objective grpo --run run --set mle.rate=0.01 "
    flags += "--set mle.steps=12 --set rl.steps=2 --set search.max_length=10 "
    flags += "--set rl.max_length=10 --set rl.keep=last --set reward.relevance.tagger=textblob"
    outcome = storyctl("train", "--model", tiny_vlm, *flags.split())
    assert outcome.status == 0, outcome.stderr
    losses = [event["loss"] for event in log_events("run", "validation") if event["stage"] == "mle"]
    assert losses[-1] < 0.9 * losses[0] and "kl" in log_events("run", "training")[-1]
    assert all(".lora_" in name for name in load_file("run/checkpoints/rl-best.safetensors"))
    shutil.move("run", "moved")
    again = storyctl("sample", "--run", "moved", "--split", "val", "--json").json
    assert again["stories"] == json.loads(Path("preds.json").read_text())["stories"]
    toned = storyctl("sample", "--run", "moved", "--split", "val", "--tone", "sad", "--json").json
    assert toned["stories"] != again["stories"]


def test_a_prefix_model_learns_from_features(storyctl, tiny_lm, tiny_clip, colours, tmp_path):
    model = shutil.copytree(tiny_lm, tmp_path / "model")
    assert storyctl("extract", "--backbone", tiny_clip).status == 0
    flags = "--decoder prefix-lm --steps 100 --set mle.rate=0.01 --set mle.validate_every=100 "
    flags += "--set decoder.hidden=32 --set decoder.dropout=0 --set search.max_length=12"
    assert storyctl("train", "--model", model, *flags.split()).status == 0
    written = storyctl("sample", colours / "blue.png", colours / "red.png", "--json").json
    assert written["stories"][0]["sentences"] == [SENTENCES["blue"], SENTENCES["red"]]
    assert "takes no tone" in storyctl("sample", colours, "--tone", "sad").stderr
    save_tiny_lm(model, "llama")
    assert "not those that this run was trained on" in storyctl("sample", colours).stderr


def test_an_absent_unsupported_or_huge_model_is_refused_without_its_weights(
    storyctl, tiny_clip, tiny_vlm, colours, monkeypatch
):
    def refusal(model):
        outcome = storyctl("sample", colours, "--model", model)
        assert outcome.status == 1
        return outcome.stderr

    assert "is not a model's folder" in refusal("./absent")
    assert "has no siglip model that writes text" in refusal(tiny_clip)
    monkeypatch.setattr(memory, "free_memory", lambda: 1000)
    assert "is too large" in refusal(tiny_vlm)


def test_a_models_own_code_runs_only_when_asked_for(
    storyctl, tiny_vlm, colours, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    model = shutil.copytree(tiny_vlm, tmp_path / "custom")
    (model / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (model / "config.json").write_text(json.dumps(config))
    refused = storyctl("sample", colours, "--model", model)
    assert "needs code of its own" in refused.stderr and not (tmp_path / "ran").exists()
    storyctl("sample", colours, "--model", model, "--trust-remote-code")
    assert (tmp_path / "ran").exists()
    assert "trust_remote_code" not in VlmOptions(trust_remote_code=True).model_dump()
