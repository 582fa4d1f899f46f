"""Measures how time and memory grow, and `plan`'s predictions and choices against real runs.
The exit code is 1 if a target is missed.

The part 'throttled' needs root, and runs only if it is named.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from runs import parse_parts
from scale_growth import layers_and_batch, row_length, steps
from scale_plans import choices, predictions, throttled
from scale_runs import Runner

USUAL_PARTS = [layers_and_batch, steps, row_length, predictions, choices]


def main() -> int:
    parts = {part.__name__: part for part in (*USUAL_PARTS, throttled)}
    usual = [part.__name__ for part in USUAL_PARTS]
    parser = argparse.ArgumentParser(description=__doc__)
    options = parse_parts(parser, usual, rounds=3, named_only=[throttled.__name__])

    met = True
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        runner = Runner(Path(name), options.cores, options.rounds)
        for part in options.parts:
            for line in parts[part](runner):
                print(json.dumps({"part": part} | line), flush=True)
                met = met and line["met"]
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
