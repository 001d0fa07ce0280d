"""examples/finetune.py, which downloads distilgpt2 from Hugging Face."""

import re
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from conftest import launch

ROOT = Path(__file__).parents[2]


def test_finetuned_distilgpt2_loads_with_from_pretrained_and_knows_its_text(tmp_path):
    text = tmp_path / "text"
    text.write_text("Every rank keeps one shard, and a quokka guards the rest. " * 20)
    status, output = launch(2, [ROOT / "examples" / "finetune.py", text, tmp_path / "tuned"], {})
    assert status == 0, output
    (sharded,), (loaded,) = (re.findall(f"{who}: +(.*)", output) for who in ("sharded", "loaded"))
    assert sharded == loaded

    tuned, notes = AutoModelForCausalLM.from_pretrained(
        tmp_path / "tuned", output_loading_info=True
    )
    assert not any(notes.values()), notes
    original = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "tuned")
    tokens = tokenizer(text.read_text()[:56], return_tensors="pt").input_ids
    with torch.no_grad():
        before, after = (model(tokens, labels=tokens).loss for model in (original, tuned))
    assert after < before / 2
    pairs = zip(original.parameters(), tuned.parameters(), strict=True)
    assert all(0 < (old - new).abs().max() < 0.01 for old, new in pairs), "8 steps of 1e-4"
