"""The peer that generates: transformers, greedy, with SDPA attention and its key-value cache.

It takes the options of `lockstep generate`, and prints the same `answer_ids` after each batch.
"""

import argparse
import json
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
import transformers
from batches import groups
from onednn import prepack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--model", "--data"):
        parser.add_argument(name, type=Path, required=True)
    for name in ("--generate-batch", "--max-new-tokens", "--threads"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--library", choices=["mkl", "onednn"], default="mkl", help="on a CPU")
    options = parser.parse_args()
    if options.library == "onednn" and options.device != "cpu":
        parser.error("--library onednn needs --device cpu")

    torch.set_num_threads(options.threads)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype=torch.float32, attn_implementation="sdpa"
    ).to(options.device)
    if options.library == "onednn":
        prepack(model, options.generate_batch)
    end = tokenizer.eos_token_id
    rows = [json.loads(line) for line in options.data.read_text().splitlines()]

    for batch in groups(rows, options.generate_batch):
        chats = [[{"role": "user", "content": row["prompt"]}] for row in batch]
        inputs = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        ).to(options.device)
        with torch.inference_mode():
            whole = model.generate(
                **inputs, max_new_tokens=options.max_new_tokens, do_sample=False, eos_token_id=end
            )
        for answer in whole[:, inputs["input_ids"].shape[1] :].tolist():
            line: dict[str, Any] = {"answer_ids": list(takewhile(lambda t: t != end, answer))}
            if options.device == "cuda":
                line["memory"] = {"device": torch.cuda.max_memory_allocated()}
            print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
