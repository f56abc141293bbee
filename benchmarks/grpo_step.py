"""A GRPO step beside TRL's `GRPOTrainer`, with the same model, adapters, group, lengths and reward.

    python benchmarks/grpo_step.py [--model NAME] [--bf16]

A step samples a group of stories about one album, scores them, and makes one update with a KL
term. TRL gets all of the narrator's cues as its prompt, and writes as many tokens. Neither side
recomputes activations. The sides take turns, each in a process of its own, and the first step of
each is left out as a warm-up.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

DESCRIPTIONS = (
    "A family is standing in front of a large stone castle on a sunny day.",
    "Two children are running across a wide green lawn towards a fountain.",
    "A man in a blue shirt is holding a map beside an old wooden door.",
    "People are sitting at a long table with plates of food and glasses of wine.",
    "Red and yellow fireworks are exploding over a lake in the night sky.",
)
GROUP, SENTENCE_TOKENS, RANK, KL_WEIGHT, RATE = 8, 13, 16, 0.04, 1e-4


def variety(text: str) -> float:
    return len(set(text.split())) / (1 + len(text.split()))


def storyctl_steps(model: str, bf16: bool, steps: int) -> list[float]:
    import torch

    from storyctl import api
    from storyctl.rewards import WeightedReward
    from storyctl.training.loop import OptimizerStep, make_accelerator
    from storyctl_plugins.decoders.pretrained.narrator import Narrator, NarratorOptions
    from storyctl_plugins.objectives.grpo import Grpo, GrpoOptions

    class Variety(api.Reward):
        def values(self, examples: Any, stories: Sequence[Sequence[str]]) -> list[float]:
            return [variety(sentence) for story in stories for sentence in story]

    accelerator = make_accelerator("bf16" if bf16 else "fp32")
    options = NarratorOptions(model=model, rank=RANK, dtype="bf16" if bf16 else "fp32")
    options = Narrator.pinned_options(options)
    context = api.DecoderContext(tokenizer=Narrator.fit_tokenizer(options, ()), streams={})
    photos = tuple(api.Photo(str(n), description=text) for n, text in enumerate(DESCRIPTIONS))
    stories = [api.Story(id="album", photos=photos, sentences=DESCRIPTIONS)]
    length = SENTENCE_TOKENS - 1
    settings = GrpoOptions(
        **Grpo.defaults,
        samples=GROUP,
        passes=1,
        kl_weight=KL_WEIGHT,
        amsgrad=False,
        clip=1,
        min_length=length,
        max_length=length,
    )
    rewards = [WeightedReward(name="variety", weight=1, reward=Variety())]
    objective = Grpo(
        settings,
        api.ObjectiveContext(decoder=Narrator(options, context), stories=stories, rewards=rewards),
    )
    update = OptimizerStep(accelerator, objective, settings)
    batch, marks = api.Batch.of(stories, {}, torch.device(accelerator.device)), [now()]
    for step in range(steps):
        objective.begin_step(step, 0)
        update.step([(batch, stories)], RATE)
        marks.append(now())
    return marks


def trl_steps(model: str, bf16: bool, steps: int) -> list[float]:
    import torch
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import AutoModelForCausalLM, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    marks: list[float] = []

    class Clock(TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            marks.append(now())

        on_step_end = on_train_begin

    def reward(completions: list[str], **_: Any) -> list[float | None]:
        return list(map(variety, completions))

    cues = "".join(f"\n[{text}]" for text in DESCRIPTIONS)
    prompt = f"Photos: {' '.join(DESCRIPTIONS)}\nTell the story of these photos.{cues}"
    tokens = SENTENCE_TOKENS * len(DESCRIPTIONS)
    with TemporaryDirectory() as folder:
        settings = GRPOConfig(
            output_dir=folder,
            max_steps=steps,
            per_device_train_batch_size=GROUP,
            num_generations=GROUP,
            max_completion_length=tokens,
            generation_kwargs={"min_new_tokens": tokens},
            beta=KL_WEIGHT,
            learning_rate=RATE,
            bf16=bf16,
            use_cpu=not torch.cuda.is_available(),
            gradient_checkpointing=False,
            save_strategy="no",
            report_to="none",
        )
        GRPOTrainer(
            AutoModelForCausalLM.from_pretrained(model, dtype="bfloat16" if bf16 else "float32"),
            reward_funcs=reward,
            args=settings,
            train_dataset=Dataset.from_dict({"prompt": [prompt] * steps}),
            peft_config=LoraConfig(r=RANK, target_modules="all-linear", task_type="CAUSAL_LM"),
            callbacks=[Clock()],
        ).train()
    return marks


def now() -> float:
    """Processor time on one thread, which other work on the machine disturbs least."""
    import torch

    if torch.cuda.is_available():
        torch.cuda.synchronize()
    elif torch.get_num_threads() == 1:
        return time.process_time()
    return time.perf_counter()


def measure_side(arguments: argparse.Namespace) -> None:
    import torch

    run = storyctl_steps if arguments.side == "storyctl" else trl_steps
    marks = run(arguments.model, arguments.bf16, arguments.steps + 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    seconds = [after - before for before, after in pairwise(marks[1:])]
    print("\n" + json.dumps([seconds, torch.cuda.max_memory_allocated() or peak]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--side", choices=["storyctl", "trl"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        measure_side(arguments)
        return
    # The storyctl command sets this for itself, so both sides get it.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    seconds: dict[str, list[float]] = {"storyctl": [], "trl": []}
    peaks = dict.fromkeys(seconds, 0)
    for side in [*seconds] * arguments.turns:
        command = [sys.executable, *sys.argv, "--side", side]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        times, peak = json.loads(output.splitlines()[-1])
        seconds[side] += times
        peaks[side] = max(peaks[side], peak)
    for side, times in seconds.items():
        print(f"{side}: {median(times):.2f} s a step, {peaks[side] / 1e9:.2f} GB at most")
    speed = median(seconds["trl"]) / median(seconds["storyctl"])
    print(
        f"storyctl is {speed:.2f}× as fast, in {peaks['storyctl'] / peaks['trl']:.2f}× the memory."
    )


if __name__ == "__main__":
    main()
