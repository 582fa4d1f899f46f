"""Runs clang-tidy on the translation units that have not passed in their present state.

A unit's state is clang-tidy's version and settings, the unit's compile command, and the contents
of every file that it includes. Usage: tidy.py PASSED_FOLDER
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path.cwd()
# Following every call into the JSON library would treble the analyser's time.
SHALLOW = [
    f"--extra-arg={word}" for word in ["-Xclang", "-analyzer-config", "-Xclang", "mode=shallow"]
]


@cache
def hash_of(path: Path) -> str:
    # A clone in another folder has the same state.
    return hashlib.sha256(path.read_bytes().replace(bytes(ROOT), b"")).hexdigest()


@dataclass(frozen=True)
class Unit:
    build: Path
    file: str
    command: str

    @property
    def name(self) -> str:
        return self.file.removeprefix(f"{ROOT}/")

    def tidy_command(self) -> list[str]:
        checks = "-bugprone-suspicious-include"
        # These two would spend minutes in GoogleTest's macros and in cuDNN's front end.
        if re.search("(^|/)tests/|cudnn", self.name):
            checks += ",-clang-analyzer-*"
        if self.name.endswith("cuda/cudnn.cpp"):
            checks += ",-performance-unnecessary-value-param"
        options = ["--quiet", "--config-file=.clang-tidy", f"-p={self.build}", f"--checks={checks}"]
        return ["clang-tidy", *options, *SHALLOW, self.file]

    def included_files(self) -> list[Path]:
        words = shlex.split(self.command)
        output = words.index("-o")
        words[output : output + 2] = ["-M"]
        rule = subprocess.check_output(words, cwd=self.build, text=True)
        return [self.build / name for name in shlex.split(rule.replace("\\\n", ""))[1:]]

    def state(self, settings: str, files: list[Path]) -> str:
        words = [settings, self.command, *self.tidy_command(), *map(hash_of, files)]
        return hashlib.sha256("\n".join(words).replace(str(ROOT), "").encode()).hexdigest()


def units_of(build: Path, pattern: str) -> list[Unit]:
    entries = json.loads((build / "compile_commands.json").read_text())
    units = {entry["file"]: Unit(build, entry["file"], entry["command"]) for entry in entries}
    return [unit for unit in units.values() if re.search(pattern, unit.name)]


def passes(unit: Unit, record: Path) -> bool:
    start = time.monotonic()
    result = subprocess.run(unit.tidy_command(), capture_output=True, text=True, check=False)
    print(f"clang-tidy: {unit.name} ({time.monotonic() - start:.0f} s)", flush=True)
    if result.returncode != 0:
        print(result.stdout, result.stderr, flush=True)
        return False
    record.touch()
    return True


def main(passed: Path) -> int:
    passed.mkdir(parents=True, exist_ok=True)
    units = units_of(ROOT / "build-lint", "")
    if (ROOT / "build-cuda").is_dir():
        units += units_of(ROOT / "build-cuda", r"cuda/cudnn\.cpp|/cudnn_graph_tests\.dir/|/hopper/")
    version = subprocess.check_output(["clang-tidy", "--version"], text=True)
    settings = version.split("Host CPU")[0] + hash_of(ROOT / ".clang-tidy")

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        files = dict(zip(units, pool.map(Unit.included_files, units), strict=True))
        records = {unit: passed / unit.state(settings, files[unit]) for unit in units}
        changed = [unit for unit in units if not records[unit].exists()]
        # The largest go first, so that no core is left alone with one at the end.
        changed.sort(key=lambda unit: -len(files[unit]))
        results = list(pool.map(lambda unit: passes(unit, records[unit]), changed))
    print(f"clang-tidy: {len(units) - len(changed)} of {len(units)} units were unchanged")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
