"""A real model learns to call two tools. That takes minutes, so it runs only if it is asked for."""

import json
import os
import random
import re

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from test_live import MODEL, lockstep, write_lines


def tool(name, description, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    schema = {"type": "object", "properties": properties}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


TOOLS = [
    tool("get_weather", "Forecast", city="string"),
    tool("set_timer", "Countdown", minutes="integer"),
]
# The last two wordings of each, and the last six cities, are held out.
WEATHER = [
    "What is the weather in {}?",
    "Will it rain in {} today?",
    "How warm is it in {}?",
    "Give me the forecast for {}.",
    "I am going to {}. Do I need a coat?",
    "Is the sun out in {}?",
    "Should I take an umbrella to {}?",
    "Tell me how cold {} is right now.",
]
TIMER = [
    "Set a timer for {} minutes.",
    "Remind me in {} minutes.",
    "Can you count down {} minutes?",
    "The eggs need {} minutes. Tell me when.",
    "Wake me up after {} minutes, please.",
    "What about an alarm in {} minutes?",
    "Let me know when {} minutes are over.",
    "I want to nap for {} minutes.",
]
CITIES = "Oslo Lima Cairo Perth Quito Hanoi Dakar Paris Delhi Austin Kyoto Berlin Madrid Dublin "
CITIES = (CITIES + "Lagos Seoul Vienna Denver Havana Manila").split()


def generated_chat(generator, is_held_out):
    wordings = slice(-2, None) if is_held_out else slice(-2)
    if generator.random() < 0.5:
        value = generator.choice(CITIES[-6:] if is_held_out else CITIES[:-6])
        request, name, arguments = WEATHER, "get_weather", {"city": value}
        degrees = generator.randrange(35)
        result, answer = {"celsius": degrees}, f"It is {degrees} degrees in {value}."
    else:
        value = generator.randrange(2, 90)
        request, name, arguments = TIMER, "set_timer", {"minutes": value}
        result, answer = {"started": True}, f"The timer runs for {value} minutes."
    call = {"type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    messages = [
        {"role": "user", "content": generator.choice(request[wordings]).format(value)},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": json.dumps(result)},
        {"role": "assistant", "content": answer},
    ]
    return {"tools": generator.sample(TOOLS, 2), "messages": messages}


@torch.no_grad()
def calls_in_transformers(folder, chats):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    for chat in chats:
        prompt = tokenizer.apply_chat_template(
            chat["messages"][:1], chat["tools"], add_generation_prompt=True, return_tensors="pt"
        )
        answer = model.generate(**prompt, max_new_tokens=48)[0, prompt["input_ids"].shape[1] :]
        pattern = r"<tool_call>(.*)</tool_call><\|im_end\|>"
        found = re.fullmatch(pattern, tokenizer.decode(answer), re.DOTALL)
        try:
            yield json.loads(found[1]) if found else {}
        except json.JSONDecodeError:
            yield {}


@pytest.mark.skipif("TOOL_RUN" not in os.environ, reason="set TOOL_RUN=1")
def test_a_small_model_learns_to_call_tools(tmp_path):
    snapshot_download(MODEL)
    generator = random.Random(0)
    data = write_lines(tmp_path / "a.jsonl", [generated_chat(generator, False) for _ in range(240)])
    held_out = [generated_chat(generator, True) for _ in range(50)]
    recipe = ["--model", MODEL, "--template=chatml-tools", "--data", data, "--global-batch=4"]
    recipe += ["--epochs=1", "--lr=2e-4", "--lr-schedule=linear", "--save-every=never"]
    steps = lockstep(2, "train", *recipe, "--out", tmp_path / "run")

    named = whole = 0
    calls = calls_in_transformers(tmp_path / "run/model", held_out)
    for call, chat in zip(calls, held_out, strict=True):
        wanted = chat["messages"][1]["tool_calls"][0]["function"]
        named += call.get("name") == wanted["name"]
        whole += call == wanted | {"arguments": json.loads(wanted["arguments"])}
    print(json.dumps({"last_step": steps[-1], "right_tool": named, "right_call": whole}))
    assert named >= 0.8 * len(held_out)
