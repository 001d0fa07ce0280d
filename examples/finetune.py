"""Fine-tunes distilgpt2 on a text file at ZeRO stage 3, saves it, and loads it as any other model.

torchrun --nproc-per-node 2 examples/finetune.py LICENSE tuned
"""

import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer

import shardcoll.torch

NAME, STEPS, LENGTH = "distilbert/distilgpt2", 8, 48

if len(sys.argv) != 3:
    sys.exit(f"usage: torchrun --nproc-per-node 2 {sys.argv[0]} TEXT_FILE OUTPUT_FOLDER")
text, folder = " ".join(Path(sys.argv[1]).read_text().split()), sys.argv[2]

dist.init_process_group("shardcoll")
rank, ranks = dist.get_rank(), dist.get_world_size()
tokenizer: Any = AutoTokenizer.from_pretrained(NAME)
tokens = torch.tensor(tokenizer.encode(text, verbose=False))
batches = tokens.unfold(0, LENGTH, LENGTH).unsqueeze(1)

model: Any = AutoModelForCausalLM.from_pretrained(NAME)
shardcoll.torch.shard(model.train(), stage=3, max_gradient_norm=1.0)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

for step in range(STEPS):
    batch = batches[(step * ranks + rank) % len(batches)]
    loss = model(batch, labels=batch).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if rank == 0:
        print(f"step {step}: loss {loss.item():.3f}")

shardcoll.torch.save(model, folder)

if rank == 0:  # one rank may use the model by itself
    model.config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    tuned: Any = AutoModelForCausalLM.from_pretrained(folder)
    prompt = tokenizer(tokenizer.decode(tokens[:8]), return_tensors="pt")
    options = {"max_new_tokens": 12, "pad_token_id": tokenizer.eos_token_id, **prompt}
    with shardcoll.torch.gathered(model):
        print("sharded:", repr(tokenizer.decode(model.eval().generate(**options)[0])))
    print("loaded: ", repr(tokenizer.decode(tuned.generate(**options)[0])))

shardcoll.torch.close(model)
dist.destroy_process_group()
