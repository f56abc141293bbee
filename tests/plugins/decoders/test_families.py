"""Each family of image-text models against transformers' own generate and loss."""

import re

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from storyctl.api import Photo, Request, SearchOptions, export, open_photo, train
from storyctl.generation.loading import build_generator
from storyctl.models.loading import choice_of_run, load_decoder
from storyctl.search.beam import generate
from storyctl.storage.runs import Run
from storyctl.testing import check_decoder
from storyctl_plugins.decoders.pretrained.processor import Processor, answer, question
from storyctl_plugins.decoders.pretrained.vlm import Vlm, VlmOptions
from support.decoders import batch_of, vlm_of, with_random_adapters
from support.families import FAMILIES, save_family
from support.toys import SENTENCES, write_workspace

# The fast route takes the first, and the model's own forward pass the second.
ONE_FOR_EACH_ROUTE = ("internvl", "qwen2-vl")
LENGTH = 6
GREEDY = SearchOptions(method="greedy", min_length=0, soft_length=LENGTH, max_length=LENGTH)


@pytest.fixture(
    scope="module",
    params=[
        f if f in ONE_FOR_EACH_ROUTE else pytest.param(f, marks=pytest.mark.slow) for f in FAMILIES
    ],
)
def folder(request, tmp_path_factory):
    return save_family(tmp_path_factory.mktemp("family"), request.param)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    shapes = {"first": (32, 32), "second": (24, 64), "third": (64, 32)}
    for channel, (name, shape) in enumerate(shapes.items()):
        pixels = random.integers(0, 128, (*shape, 3), dtype=np.uint8)
        pixels[..., channel] += 127
        Image.fromarray(pixels).save(root / f"{name}.jpg")
    return sorted(root.iterdir())


def plain_model(folder, **choices):
    return transformers.AutoModelForImageTextToText.from_pretrained(folder, **choices)


def own_inputs(folder, messages, paths, *, whole=False):
    """The processor's inputs for a chat, with tiles off as in storyctl."""
    processor = Processor(VlmOptions(model=str(folder)), tiles=False)
    text = processor.inner.apply_chat_template(messages, add_generation_prompt=not whole)
    return processor([text.removesuffix("\n")], [list(map(open_photo, paths))])


def own_tokens(model, inputs, **rules):
    written = model.generate(**inputs, max_new_tokens=LENGTH, do_sample=False, **rules)
    return written[0, inputs["input_ids"].shape[1] :].tolist()


def first_sentence(decoder, model, folder, path):
    inputs = own_inputs(folder, [question(decoder.options.prompts["story"])], [path])
    banned = sorted(decoder.tokenizer.banned - {decoder.tokenizer.end})
    tokens = own_tokens(model, inputs, suppress_tokens=banned)
    return tuple(token for token in tokens if token != decoder.tokenizer.end)


def test_the_decoder_keeps_the_contract(folder):
    assert check_decoder(Vlm, model=str(folder)) is None


def test_the_search_writes_generates_text(folder, photos):
    decoder, model = vlm_of(folder, rank=0, prompt="Go."), plain_model(folder)
    found = generate(
        decoder, batch_of(*(([p, photos[n - 1]], 2) for n, p in enumerate(photos))), GREEDY
    )
    expected = [first_sentence(decoder, model, folder, path) for path in photos]
    assert [story.sentences[0] for story in found] == expected
    assert len(set(expected)) > 1


def test_the_generator_writes_generates_text_in_a_batch(folder, photos):
    generator = build_generator("transformers", {"model": str(folder)})
    generator.load()
    shown = [photos[:1], photos[1:], photos]
    requests = [
        Request(id="", photos=tuple(Photo(p.name, p) for p in paths), sentences=1, question="Why?")
        for paths in shown
    ]
    model, tokenizer = plain_model(folder), transformers.AutoTokenizer.from_pretrained(folder)
    for paths, found in zip(shown, generator.generate(requests, GREEDY), strict=True):
        content = [*[{"type": "image"}] * len(paths), {"type": "text", "text": "Why?"}]
        tokens = own_tokens(
            model, own_inputs(folder, [{"role": "user", "content": content}], paths)
        )
        # Random weights may write a null character, which becomes a space.
        text = tokenizer.decode(tokens, skip_special_tokens=True).replace("\0", " ")
        assert found.sentences == (text.strip(),)


def loss_of_the_second_sentence(decoder, folder, photos):
    """Ours, and the model's own with labels."""
    texts, prompts = [SENTENCES["red"], SENTENCES["blue"]], decoder.options.prompts
    sentences = [[*decoder.tokenizer.encode(text), decoder.tokenizer.end] for text in texts]
    count = len(sentences[1])
    ours = -decoder.log_probs(batch_of((photos[:2], 2)), [sentences])[-count:].mean()
    turns = [question(prompts["story"]), answer(texts[0]), question(prompts["next-photo"])]
    inputs = own_inputs(folder, [*turns, answer(texts[1])], photos[:2], whole=True)
    labels = inputs["input_ids"].clone()
    labels[:, :-count] = -100
    whole = decoder.model.whole
    return ours, whole(**inputs.to(whole.dtype), labels=labels).loss


@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_lora_steps_loss_and_gradients_are_the_models_own(folder, photos, checkpointing):
    decoder = with_random_adapters(vlm_of(folder, checkpointing=checkpointing))
    ours, theirs = loss_of_the_second_sentence(decoder, folder, photos)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-5)
    trained = [weight for weight in decoder.parameters() if weight.requires_grad]
    gradients = [torch.autograd.grad(loss, trained) for loss in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    assert all(gradient.any() for gradient in gradients[0])


def test_gemma_3_in_bfloat16_gives_its_own_loss(tmp_path, photos):
    decoder = vlm_of(folder := save_family(tmp_path, "gemma3"), dtype="bf16", rank=0)
    ours, _ = loss_of_the_second_sentence(decoder, folder, photos)
    decoder.model.whole = plain_model(folder, dtype=torch.bfloat16)
    assert abs(ours - loss_of_the_second_sentence(decoder, folder, photos)[1]) < 0.02


@pytest.mark.parametrize("family", ["internvl", "llava-onevision"])
def test_tiles_are_off_unless_asked_for(tmp_path, photos, family):
    options = VlmOptions(model=str(save_family(tmp_path, family)))

    def tokens(tiles, path):
        inputs = Processor(options, tiles=tiles)(["<image>"], [[open_photo(path)]])
        return inputs["input_ids"].shape[1]

    assert tokens(False, photos[0]) == tokens(False, photos[2]) < tokens(True, photos[2])


def test_an_export_reloads_to_the_same_text(folder, photos, tmp_path, monkeypatch):
    write_workspace(tmp_path)
    (tmp_path / "storyctl.toml").unlink()
    settings = {
        "mle.rate": 0.05,
        "mle.keep": "last",
        "search.max_length": 2,
        "search.min_length": 1,
    }
    run = train(decoder="vlm", model=str(folder), steps=2, set=settings, workspace=tmp_path).run
    decoder = load_decoder(opened := Run.open(run), choice_of_run(opened, {})).eval()
    [ours] = generate(decoder, batch_of((photos[:2], 2)), GREEDY)
    assert ours.sentences[0] != first_sentence(decoder, plain_model(folder), folder, photos[0])
    monkeypatch.chdir(photos[0].parent)
    answers = set()
    for merge in (False, True):
        saved = export(run, output=tmp_path / str(merge), merge=merge).path
        assert first_sentence(decoder, plain_model(saved), folder, photos[0]) == ours.sentences[0]
        [usage] = re.findall(r"```python\n(.*?)```", (saved / "README.md").read_text(), re.DOTALL)
        exec(usage, names := {"path": str(saved)})
        # A random model may write only white space, so its tokens are compared.
        answers.add(tuple(names["answer"].tolist()))
    assert len(answers) == 1 and answers.pop()
