"""Loads exports with transformers' defaults and reports what they do, in version 4 or 5.

As a program, it reads a list of the arguments of `try_export` and prints a list of its results.
"""

import json
import sys

import torch
import transformers


def chat_ids(tokenizer, messages, asks_for_answer):
    return tokenizer.apply_chat_template(
        messages, add_generation_prompt=asks_for_answer, return_dict=True
    )["input_ids"]


@torch.no_grad()
def try_export(folder, chats, most_new_tokens):
    """Each chat ends with its only answer. The loss is the mean over the answers' tokens."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    result = {"prompts": [], "answers": [], "ended": [], "end": tokenizer.eos_token_id}
    total, targets = 0.0, 0
    ends = model.generation_config.eos_token_id
    for chat in chats:
        prompt, whole = chat_ids(tokenizer, chat[:-1], True), chat_ids(tokenizer, chat, False)
        assert whole[: len(prompt)] == prompt
        logits = model(input_ids=torch.tensor([whole])).logits[0, len(prompt) - 1 : -1]
        answer = torch.tensor(whole[len(prompt) :])
        total += torch.nn.functional.cross_entropy(logits.float(), answer, reduction="sum").item()
        targets += len(answer)
        result["prompts"].append(prompt)
        if most_new_tokens == 0:
            continue
        ids = torch.tensor([prompt])
        ids = model.generate(
            input_ids=ids, attention_mask=torch.ones_like(ids), max_new_tokens=most_new_tokens
        )
        result["answers"].append(ids[0, len(prompt) :].tolist())
        result["ended"].append(ids[0, -1].item() in (ends if isinstance(ends, list) else [ends]))
    return result | {
        "loss": total / targets,
        "is_fp32": model.dtype == torch.float32,
        "class": type(model).__name__,
        "version": transformers.__version__,
    }


def result_or_error(arguments):
    try:
        return try_export(*arguments)
    except Exception as error:
        return {"error": repr(error)}


if __name__ == "__main__":
    print(json.dumps([result_or_error(arguments) for arguments in json.load(sys.stdin)]))
