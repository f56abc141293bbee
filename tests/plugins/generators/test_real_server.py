"""Against real servers, which the tests start on this machine with tiny random models."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest

from support.toys import free_port, write_workspace

pytestmark = pytest.mark.slow

PHOTOS = ["data/red.png", "data/blue.png"]
SMOL = "HuggingFaceTB/SmolVLM-256M-Instruct"


@contextmanager
def serving(command, log):
    """Run a server's command on a free port, and yield its address once it is ready."""
    port = free_port()
    command = [*command, "--host", "127.0.0.1", "--port", port]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as job:
        try:
            for _ in range(1500):
                assert job.poll() is None, log.read_text()
                try:
                    httpx2.get(
                        f"http://127.0.0.1:{port}/health", trust_env=False
                    ).raise_for_status()
                    break
                except httpx2.HTTPError:
                    time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            job.kill()


def test_transformers_serve_writes_what_the_same_model_writes_here(storyctl, tiny_vlm, tmp_path):
    pytest.importorskip("fastapi")
    from transformers import AutoTokenizer, GenerationConfig

    # This server ignores schemas, so the model is made to say a few words and end by itself.
    model = shutil.copytree(tiny_vlm, tmp_path / "model")
    tokenizer, config = (
        AutoTokenizer.from_pretrained(model),
        GenerationConfig.from_pretrained(model),
    )
    words = {n for n in range(len(tokenizer)) if tokenizer.decode([n]).strip().isalpha()}
    config.suppress_tokens = sorted(set(range(len(tokenizer))) - words - {tokenizer.eos_token_id})
    config.exponential_decay_length_penalty, config.begin_suppress_tokens = (2, 9.0), [2]
    config.save_pretrained(model)
    program = Path(sys.executable).with_name("transformers")
    command = [program, "serve", model, "--device", "cpu", "--dtype", "float32"]
    with serving(command, tmp_path / "server.log") as root:
        flags = ["sample", *PHOTOS, "--model", model, "--json"]
        endpoint = ["--endpoint", f"{root}/v1"]
        served = storyctl(*flags, *endpoint, "--set=generator.omit=response_format").json
        assert served["source"]["tokens"]["read"] > 0 and all(served["stories"][0]["sentences"])
        assert served["stories"] == storyctl(*flags, "--generator=transformers").json["stories"]
        assert "top_k" in served["source"]["refused_fields"]
        for mode in ("album", "describe"):
            outcome = storyctl(*flags, *endpoint, "--mode", mode)
            assert outcome.status == 1 and "was not the 2 sentences" in outcome.stderr


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The merged export of a tiny SmolVLM with random weights, and its two GGUF files."""
    converter = Path(os.environ.get("STORYCTL_TEST_LLAMA_CPP", "."), "convert_hf_to_gguf.py")
    if not (shutil.which("llama-server") and converter.is_file()):
        pytest.skip("install llama.cpp, and set STORYCTL_TEST_LLAMA_CPP to a folder of its source")
    import torch
    import transformers

    from storyctl.api import export, train

    try:
        config = transformers.AutoConfig.from_pretrained(SMOL)
        processor = transformers.AutoProcessor.from_pretrained(SMOL)
    except OSError as error:
        pytest.skip(f"{SMOL} cannot be downloaded: {error}")
    small = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    config.vision_config.update(small | {"num_attention_heads": 1})
    config.text_config.update(small | {"num_attention_heads": 1, "num_key_value_heads": 1})
    write_workspace(folder := tmp_path_factory.mktemp("llama"))
    (folder / "storyctl.toml").unlink()
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    # Only words keep their random logits, so the model writes other tokens only where it must.
    pieces = processor.tokenizer.convert_ids_to_tokens(range(len(processor.tokenizer)))
    model.lm_head.weight.data[
        [n for n, piece in enumerate(pieces) if not re.fullmatch("\u0120[a-z]+", piece)]
    ] = 0
    model.save_pretrained(folder / "base")
    processor.save_pretrained(folder / "base")
    settings = {"search.max_length": 2, "search.min_length": 1}
    run = train(decoder="vlm", model=str(folder / "base"), steps=1, set=settings, workspace=folder)
    merged = export(run.run, output=folder / "merged", merge=True).path
    for name, flags in [("tiny.gguf", []), ("mmproj.gguf", ["--mmproj"])]:
        command = [sys.executable, converter, merged, "--outfile", folder / name, *flags]
        done = subprocess.run([*command, "--outtype", "f16"], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    return merged


@pytest.fixture(scope="module")
def llama_cpp(exported):
    folder = exported.parent
    models = ["-m", folder / "tiny.gguf", "--mmproj", folder / "mmproj.gguf"]
    command = ["llama-server", *models, "-c", "1024", "-np", "1", "-t", "1", "--top-k", "7"]
    with serving(command, folder / "server.log") as root:
        yield root


@pytest.fixture
def ask(storyctl, llama_cpp):
    flags = ["--endpoint", f"{llama_cpp}/v1", "--model=huge", "--max-length=8", "--json"]
    return lambda *more: storyctl("sample", *flags, *more)


@pytest.mark.parametrize("mode", ["photo", "album", "describe"])
def test_llama_cpp_holds_even_a_random_model_to_a_sentence_for_each_photo(ask, mode):
    predictions = ask(*PHOTOS, "data/green.png", "--mode", mode).json
    [story], source = predictions["stories"], predictions["source"]
    assert len(story["sentences"]) == 3 and all(story["sentences"]) and "unaligned" not in source
    assert source["options"]["model"] == "tiny.gguf" and "refused_fields" not in source


def test_llama_cpp_adds_no_sampling_settings_of_its_own(ask, llama_cpp):
    # Whether a random model samples a usable sentence does not matter here.
    ask(*PHOTOS, "--temperature=0.5")
    [slot] = httpx2.get(f"{llama_cpp}/slots", trust_env=False).json()
    assert slot["params"]["temperature"] == 0.5
    used = {name: slot["params"][name] for name in ("top_k", "top_p", "min_p", "repeat_penalty")}
    assert used == {"top_k": 0, "top_p": 1, "min_p": 0, "repeat_penalty": 1}


def test_llama_cpp_refuses_too_many_photos_with_the_remedy(ask):
    outcome = ask(*PHOTOS * 10, "--mode=album")
    assert outcome.status == 1 and "does not fit in the server's context" in outcome.stderr


def test_a_merged_export_gets_as_many_tokens_for_a_photo_as_in_training(ask, exported):
    flags = ["--mode=album", "--prompt=Go."]
    two, four = (ask(*PHOTOS * n, *flags).json["source"]["tokens"]["read"] for n in (1, 2))
    trained = json.loads((exported / "processor_config.json").read_text())["image_seq_len"]
    # Three marks stand around a photo in training, and llama.cpp adds a line break.
    assert (four - two) / 2 == trained + 3 + 1


def test_llama_cpp_judges_under_its_own_name(storyctl, llama_cpp):
    Path("ours.json").write_text(json.dumps({"1": "We swam.", "2": "We ate a cake."}))
    flags = [f"--set=metric.judge.endpoint={llama_cpp}/v1", "--set=metric.judge.model=huge"]
    result = storyctl("score", "ours.json", "--metric=judge", "--json", *flags).json
    assert 1 <= result["scores"]["judge"] <= 5 and result["scores"]["judge-unparsed"] == 0
    assert "judge.model-rated-by:tiny.gguf|" in result["signature"]
