"""Our GRPO and DPO losses beside those of TRL's trainers, on one batch of a tiny narrator."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from storyctl.api import Batch, ObjectiveContext, Photo, PreparedBatch, Story
from storyctl_plugins.decoders.pretrained.causal import Cue
from storyctl_plugins.decoders.pretrained.narrator import Narrator, _cue_text
from storyctl_plugins.objectives.dpo import Dpo, DpoOptions
from storyctl_plugins.objectives.grpo import Grpo, GrpoOptions
from storyctl_plugins.objectives.reinforce import ScoredRollout
from support.decoders import decoder_of, with_random_adapters
from support.tiny_models import save_tiny_lm

trl = pytest.importorskip("trl")

DESCRIPTIONS = ("A rose.", "Some snow.")
STORY = Story(
    id="1", sentences=("a", "b"), photos=tuple(Photo(d, description=d) for d in DESCRIPTIONS)
)
BATCH = Batch.of([STORY], {}, torch.device("cpu"))
TEXTS = [
    ("A red rose grew.", "White snow fell all night long."),
    ("The grass was long and green.", "We swam."),
    ("A yellow sun came up.", "The sky was blue."),
    ("It rained.", "A wall."),
]
QUIET = {"report_to": [], "use_cpu": True, "bf16": False, "gradient_checkpointing": False}


@pytest.fixture
def narrator(tmp_path):
    decoder = decoder_of(Narrator, save_tiny_lm(tmp_path / "base", "llama"))
    # TRL's policy bans no token.
    decoder.tokenizer.banned = frozenset()
    return decoder


def as_peft_model(narrator, folder):
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    folder.mkdir()
    Narrator.export(narrator.options, narrator.state_dict(), folder, merge=False)
    base = AutoModelForCausalLM.from_pretrained(narrator.options.model)
    return PeftModel.from_pretrained(base, folder, is_trainable=True)


def as_one_sequence(narrator, texts):
    """A story's tokens, and which of them the narrator wrote. Its end token opens the next cue."""
    tokenizer, ids, written = narrator.tokenizer, [narrator.tokenizer.inner.bos_token_id], [0]
    for place, text in enumerate(texts):
        cue = tokenizer.ids_of(_cue_text(narrator.options, Cue((0, 1), place), DESCRIPTIONS))[
            place:
        ]
        sentence = [*tokenizer.encode(text), tokenizer.end]
        ids += cue + sentence
        written += [0] * len(cue) + [1] * len(sentence)
    return ids, written


def padded(rows):
    return pad_sequence(list(map(torch.tensor, rows)), batch_first=True)


def assert_same(ours, narrator, theirs, model):
    assert ours.item() == pytest.approx(theirs.item(), abs=1e-5)
    gradients = [
        torch.autograd.grad(loss, [w for n, w in owner.named_parameters() if ".default." in n])
        for loss, owner in ((ours, narrator), (theirs, model))
    ]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_grpo(narrator, tmp_path):
    from datasets import Dataset

    options = GrpoOptions(**Grpo.defaults, min_length=0, max_length=50, ratio_clip=0.2)
    objective = Grpo(options, ObjectiveContext(decoder=narrator, stories=[STORY], rewards=[]))
    tokens = [list(map(narrator.tokenizer.encode, texts)) for texts in TEXTS]
    rollout = objective.sampler.rollout_of(BATCH, [0] * len(TEXTS), tokens)
    starting = objective.sampler.rescore(rollout).log_probs.detach()
    with_random_adapters(narrator)
    sampled = objective.sampler.rescore(rollout).log_probs.detach() + torch.randn_like(starting) / 4
    advantages = np.array([1.3, -0.2, -1.0, 0.6, 0.1, 1.1, -0.4, -1.5])
    scored = ScoredRollout(
        rollout=rollout,
        human=[],
        advantages=torch.tensor(np.repeat(advantages, rollout.lengths)).float(),
        mask=objective.sampler.loss_mask(rollout),
        old_log_probs=sampled,
        ref_log_probs=starting,
    )
    prepared = PreparedBatch({"sampled": objective.normaliser(rollout)}, scored)
    ours, stats = objective.loss(BATCH, [STORY], prepared)
    assert stats["clipped"].total > 0 and stats["kl"].total > 0

    settings = {"beta": options.kl_weight, "epsilon": 0.2, "use_bias_correction_kl": False}
    trainer = trl.GRPOTrainer(
        as_peft_model(narrator, tmp_path / "adapter"),
        reward_funcs=lambda completions, **_: [0.0] * len(completions),
        args=trl.GRPOConfig(str(tmp_path), loss_type="bnpo", **settings, **QUIET),
        train_dataset=Dataset.from_dict({"prompt": ["x"]}),
        processing_class=narrator.tokenizer.inner,
    )
    sequences = [as_one_sequence(narrator, texts) for texts in TEXTS]
    ids, written = (padded(part) for part in zip(*sequences, strict=True))
    real, start = padded([[1] * len(own) for own, _ in sequences]), sequences[0][1].index(1)

    def laid_out(values):
        table = torch.zeros(written.shape).masked_scatter(
            written.bool(), torch.as_tensor(values).float()
        )
        return table[:, start:]

    inputs = {
        "prompt_ids": ids[:, :start],
        "prompt_mask": real[:, :start],
        "completion_ids": ids[:, start:],
        "completion_mask": real[:, start:],
        "tool_mask": written[:, start:],
        "advantages": laid_out(np.repeat(advantages, rollout.lengths)),
        "old_per_token_logps": laid_out(sampled),
        "ref_per_token_logps": laid_out(starting),
    }
    assert_same(ours, narrator, trainer.compute_loss(trainer.model.eval(), inputs), trainer.model)


def test_dpo(narrator, tmp_path):
    from datasets import Dataset

    lines = [{"id": str(n), "chosen": TEXTS[n], "rejected": TEXTS[n + 2]} for n in (0, 1)]
    (path := tmp_path / "pairs.jsonl").write_text(
        "\n".join(map(json.dumps, [*lines, {**lines[0], "id": "v"}]))
    )
    training = [replace(STORY, id=str(n)) for n in (0, 1)]
    held_out = Story(id="v", sentences=("a", "b"), photos=(Photo("x"), Photo("y")))
    context = ObjectiveContext(decoder=narrator, stories=training, rewards=[])
    objective = Dpo(DpoOptions(pairs=path, beta=0.1), context).train()
    stories, _ = objective.split(training, [held_out])
    # TRL takes the adapter that it is given at the start for its reference.
    trainer = trl.DPOTrainer(
        as_peft_model(narrator, tmp_path / "adapter"),
        args=trl.DPOConfig(str(tmp_path), beta=0.1, **QUIET),
        train_dataset=Dataset.from_dict({"prompt": ["x"], "chosen": [" y"], "rejected": [" z"]}),
        processing_class=narrator.tokenizer.inner,
    )
    weights = with_random_adapters(narrator).model.whole.state_dict()
    trainer.model.base_model.model.load_state_dict(weights, strict=False)
    batch = Batch.of(stories, {}, torch.device("cpu"))
    ours = objective(batch, stories, objective.prepare(batch, stories)).loss
    assert abs(ours.item() - np.log(2)) > 0.01

    sequences = [as_one_sequence(narrator, texts) for texts in TEXTS]
    ids, written = (padded(part) for part in zip(*sequences, strict=True))
    real = padded([[1] * len(own) for own, _ in sequences])
    inputs = {"input_ids": ids, "attention_mask": real, "completion_mask": written}
    assert_same(ours, narrator, trainer.compute_loss(trainer.model.eval(), inputs), trainer.model)
