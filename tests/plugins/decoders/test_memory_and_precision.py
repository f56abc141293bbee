import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from safetensors.torch import load_file

from storyctl.api import Batch, Photo, SearchOptions, Story
from storyctl.search.beam import generate
from storyctl.testing import check_decoder
from storyctl_plugins.decoders.pretrained import fast, memory
from storyctl_plugins.decoders.pretrained.narrator import Narrator
from support.decoders import decoder_of, with_random_adapters
from support.described import write_described
from support.tiny_models import save_tiny_lm
from support.toys import log_events

SHORT = ["--set", "search.max_length=3", "--set", "search.min_length=1"]


def described(*albums):
    stories = [
        Story(id="", sentences=("",) * len(a), photos=tuple(Photo(d, description=d) for d in a))
        for a in albums
    ]
    return Batch.of(stories, {}, torch.device("cpu"))


def test_a_sliding_window_is_no_limit_and_ignores_padding(tmp_path):
    folder = save_tiny_lm(tmp_path, "mistral")
    config = transformers.AutoConfig.from_pretrained(folder, sliding_window=8)
    config.save_pretrained(folder)
    decoder = decoder_of(Narrator, folder)
    batch = described(("A rose.", "Snow on a long wall at night."), ("A blue sky over us.", "Sun."))
    options = SearchOptions(method="greedy", min_length=0, soft_length=6, max_length=6)
    together = generate(decoder, batch, options)
    alone = [generate(decoder, batch.take([row]), options)[0] for row in (0, 1)]
    assert [story.sentences for story in together] == [story.sentences for story in alone]
    assert check_decoder(Narrator, model=str(folder)) is None


def test_fp32_means_fp32_where_bfloat16_is_there(tiny_lm, monkeypatch):
    monkeypatch.setattr("storyctl_plugins.decoders.pretrained.model_choice.has_bf16", lambda: True)
    assert decoder_of(Narrator, tiny_lm, dtype="fastest").model.whole.dtype == torch.bfloat16
    assert decoder_of(Narrator, tiny_lm, "fp32", dtype="fastest").model.whole.dtype == torch.float32


def test_checkpointing_keeps_less_and_changes_no_gradient(tiny_lm):
    def step(checkpointing):
        decoder, kept = (
            with_random_adapters(decoder_of(Narrator, tiny_lm, checkpointing=checkpointing)),
            [],
        )
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: (kept.append(t.numel()), t)[1], lambda t: t
        ):
            loss = decoder.log_probs(described(("A rose.", "Snow.")), [[(9, 8, 7), (6, 5)]]).sum()
        trained = [weight for weight in decoder.parameters() if weight.requires_grad]
        return sum(kept), torch.autograd.grad(loss, trained)

    (plain, expected), (less, found) = step(False), step(True)
    assert less < plain / 2
    torch.testing.assert_close(found, expected)


def test_a_step_that_cannot_fit_is_refused_though_the_weights_fit(
    storyctl, tiny_lm, tmp_path, monkeypatch
):
    write_described(tmp_path)
    monkeypatch.setattr(memory, "free_memory", lambda: 400_000)
    outcome = storyctl("train", "--decoder=narrator", "--model", tiny_lm, "--steps=1")
    assert outcome.status == 1 and "for activations" in outcome.stderr
    assert "for the optimiser" in outcome.stderr and "checkpointing=true" in outcome.stderr


@pytest.mark.parametrize("bits", ["4bit", "8bit"])
def test_qlora_learns_on_quantised_layers_and_exports(storyctl, tmp_path, bits, capsys):
    bitsandbytes = pytest.importorskip("bitsandbytes")
    write_described(tmp_path)
    model = save_tiny_lm(
        tmp_path / "model", "llama", hidden_size=64, intermediate_size=64, head_dim=32
    )
    layers = decoder_of(Narrator, model, quantise=bits).modules()
    assert any(
        isinstance(m, bitsandbytes.nn.Linear4bit | bitsandbytes.nn.Linear8bitLt) for m in layers
    )
    flags = (
        f"--decoder narrator --run run --steps 8 --set mle.rate=0.01 --set decoder.quantise={bits}"
    )
    outcome = storyctl("train", "--model", model, *flags.split(), *SHORT)
    assert outcome.status == 0, outcome.stderr
    losses = [event["loss"] for event in log_events("run", "validation")]
    assert losses[-1] < 0.95 * losses[0]
    assert all(".lora_" in name for name in load_file("run/checkpoints/mle-best.safetensors"))
    assert storyctl("export", "run", "--output", "merged", "--merge").status == 0
    assert transformers.AutoModelForCausalLM.from_pretrained("merged").dtype == torch.float32


def test_a_model_that_was_saved_quantised_writes(storyctl, tmp_path):
    pytest.importorskip("bitsandbytes")
    write_described(tmp_path)
    folder = save_tiny_lm(
        tmp_path / "model", "llama", hidden_size=64, intermediate_size=64, head_dim=32
    )
    four_bits = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, quantization_config=four_bits)
    model.save_pretrained(saved := tmp_path / "quantised")
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(saved)
    outcome = storyctl("train", "--decoder=narrator", "--model", saved, "--steps=1", *SHORT)
    assert outcome.status == 0, outcome.stderr


@pytest.mark.parametrize("merge", [[], ["--merge"]])
def test_an_exported_narrator_runs_with_and_without_storyctl(
    storyctl, tiny_narrator_run, tmp_path, capsys, merge
):
    write_described(tmp_path)
    assert storyctl("export", tiny_narrator_run, "--output", "out", *merge).status == 0
    runs = (tiny_narrator_run, "out")
    first, second = (storyctl("sample", "--run", r, "--data=data", "--json").json for r in runs)
    assert first["stories"] == second["stories"]
    card = (tmp_path / "out" / "README.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", card, re.DOTALL)[0], {"path": "out"})
    assert capsys.readouterr().out.count("\n") >= 2


def test_attention_by_head_equals_the_fused_one_with_padded_patches():
    query, key, value = torch.randn(3, 2, 4, 6, 8)
    for mask in (None, (torch.arange(6) < 4).expand(2, 1, 6, 6)):
        fused = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=0.3)
        ours, _ = fast._attention_by_head(None, query, key, value, mask, 0.3)
        torch.testing.assert_close(ours, fused.transpose(1, 2))


@pytest.mark.parametrize("limits", [("4000000000", None), (None, "4000000000"), ("max", None)])
def test_a_containers_limit_is_read_under_either_cgroup(tmp_path, monkeypatch, limits):
    from storyctl.files import text as caps
    from storyctl_plugins.decoders.pretrained.memory import free_memory

    files = [tmp_path / Path(file).name for file in caps._JOB_LIMITS]
    for file, limit in zip(files, limits, strict=True):
        if limit:
            file.write_text(f"{limit}\n")
    monkeypatch.setattr(caps, "_JOB_LIMITS", files)
    monkeypatch.setenv("STORYCTL_DEVICE", "cpu")
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**12))
    assert (free_memory() < 4e9) == ("max" not in limits)
