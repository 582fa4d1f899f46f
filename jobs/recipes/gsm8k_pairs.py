#!/usr/bin/env python3
"""Makes preference pairs from a file of GSM8K, and prints them as lines of JSON.

The chosen answer is the true solution. In the rejected one, a calculation has a wrong result, and
the later calculations carry it through to a wrong final number. The words of both are the same.
A problem is left out if no wrong result reaches its final number.
"""

import argparse
import ast
import json
import operator
import random
import re
import sys
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

CALCULATION = re.compile(r"<<([^<>=]+)=([^<>=]+)>>")
NUMBER = re.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d*\.\d+|\d+")
OPERATIONS: dict[type, Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
TRIES = 20

# From a true value to the wrong one that takes its place.
Slips = dict[Fraction, Fraction]


def evaluate(node: ast.expr) -> Fraction:
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return Fraction(str(node.value))
    if isinstance(node, ast.BinOp) and type(node.op) in OPERATIONS:
        return OPERATIONS[type(node.op)](evaluate(node.left), evaluate(node.right))
    raise ValueError("expected arithmetic")


def value_of(text: str) -> Fraction:
    return evaluate(ast.parse(text.replace(",", "").strip(), mode="eval").body)


def with_slips(text: str, slips: Slips) -> str:
    def replace(match: re.Match[str]) -> str:
        wrong = slips.get(Fraction(match[0].replace(",", "")))
        return match[0] if wrong is None else f"{int(wrong):{',' if ',' in match[0] else ''}}"

    return NUMBER.sub(replace, text)


def miscalculate(solution: str, chance: random.Random) -> str:
    """Raises ValueError if the slip that it draws would show in the form of a number."""
    lines = solution.splitlines()
    slipping = chance.choice([n for n, line in enumerate(lines) if CALCULATION.search(line)])
    slips: Slips = {}
    for number in range(slipping, len(lines)):
        line = lines[number]
        for expression, result in CALCULATION.findall(line):
            true, wrong = value_of(result), value_of(with_slips(expression, slips))
            if not slips:
                reach = max(3, int(true) // 3)
                wrong = true + chance.choice((-1, 1)) * chance.randint(1, reach)
            if wrong == true:
                continue
            operands = [Fraction(text) for text in NUMBER.findall(expression.replace(",", ""))]
            if wrong <= 0 or wrong.denominator != 1 or true.denominator != 1 or true in operands:
                raise ValueError("expected a positive whole result that is not also an operand")
            slips[true] = wrong
        lines[number] = with_slips(line, slips)
    return "\n".join(lines)


def wrong_solution(solution: str, chance: random.Random) -> str | None:
    for _ in range(TRIES if CALCULATION.search(solution) else 0):
        try:
            wrong = miscalculate(solution, chance)
        except (ValueError, SyntaxError, ZeroDivisionError):
            continue
        if wrong.rpartition("####")[2] != solution.rpartition("####")[2]:
            return wrong
    return None


def read_problems(path: Path) -> list[tuple[str, str]]:
    try:
        lines = path.read_text(encoding="utf-8").split("\n")
        records = [json.loads(line) for line in lines if line.strip()]
        return [(record["question"].strip(), record["answer"].strip()) for record in records]
    except OSError as error:
        sys.exit(f"Cannot read {path}: {error.strerror}")
    except (ValueError, KeyError, TypeError, AttributeError):
        sys.exit(f'{path}: expected lines of JSON with the texts "question" and "answer"')


def as_answer(solution: str) -> list[dict[str, str]]:
    """Without the notes for a calculator, which repeat each calculation."""
    return [{"role": "assistant", "content": CALCULATION.sub("", solution)}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="GSM8K's train.jsonl or test.jsonl")
    parser.add_argument("--count", type=int, help="the most pairs to make (all)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.count is not None and options.count < 1:
        parser.error("--count: expected at least 1")

    made = 0
    for question, solution in read_problems(options.file):
        wrong = wrong_solution(solution, random.Random(f"{options.seed} {question}"))
        if wrong is None:
            continue
        prompt = [{"role": "user", "content": question}]
        answers = {"chosen": as_answer(solution), "rejected": as_answer(wrong)}
        print(json.dumps({"prompt": prompt} | answers))
        made += 1
        if made == options.count:
            break
    if made == 0:
        sys.exit(f"{options.file}: expected solutions with calculations, such as <<2*3=6>>")


if __name__ == "__main__":
    main()
