#!/usr/bin/env python3
"""The benchmark's reward for GRPO, as a function for TRL and as a program for Lockstep.

It varies within a group. Lockstep would otherwise leave the group out, and do less work than TRL.
"""

import json
import sys


def reward_of(answer: str) -> float:
    return len(answer) / 100


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps({"reward": reward_of(json.loads(line)["answer"])}), flush=True)
