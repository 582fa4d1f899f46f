"""Measures Lockstep beside PyTorch, transformers, PEFT, TRL, FSDP2 and DeepSpeed on the same work.

They take turns on the same weights, tokens, precision and cores, and their results must agree.
results.json and results.png in --out grow row by row, and a later run replaces only its own rows.
The exit code is 1 if a row of this run misses a target or could not be measured.
"""

import argparse
import json
import re
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from runs import BUILD, HERE, Line, use_cores
from versus.bench import Bench
from versus.cluster import measure_on_nodes
from versus.inputs import Inputs
from versus.launch import Failure
from versus.machine import best_rates, cost_of_a_token, limit_of, measure_machine, versions
from versus.plot import plot
from versus.rows import TABLE, judge
from versus.tuning import find_peer_settings
from versus.works import WORKS


def row_names(text: str) -> list[str]:
    if unknown := [name for name in text.split(",") if name not in TABLE]:
        raise argparse.ArgumentTypeError(f"expected some of {','.join(TABLE)}, found {unknown[0]}")
    return list(dict.fromkeys(text.split(",")))


def setting(text: str) -> tuple[str, str, str, int | str]:
    match = re.fullmatch(r"([^/]+)/([^/]+)/([^=]+)=(.+)", text)
    if not match or match[1] not in TABLE:
        raise argparse.ArgumentTypeError(f"expected ROW/CONTENDER/OPTION=VALUE, found {text}")
    row, name, option, value = match.groups()
    return TABLE[row].work, name, option.replace("-", "_"), int(value) if value.isdigit() else value


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"found no {text}")
    return Path(text).resolve()


def possible_rows(options: argparse.Namespace) -> list[str]:
    data = dict.fromkeys(("gsm8k", "dpo", "distill"), "gsm8k") | {"bert": "mrpc"}
    needs = {row: f"--{option}" for row, option in data.items() if not getattr(options, option)}
    if options.device != "cpu":
        needs |= dict.fromkeys(("sums", "nodes"), "--device cpu")
    for row, need in needs.items():
        print(f"Leaving out the row {row}, which needs {need}", file=sys.stderr)
    return [row for row in TABLE if row not in needs]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--rows", type=row_names, help=f"of {','.join(TABLE)} (all that can run)")
    add("--out", type=Path, default=BUILD / "benchmark", help="(build/benchmark)")
    add("--gsm8k", type=existing, help="GSM8K's train.jsonl, for the rows gsm8k, dpo and distill")
    add("--mrpc", type=existing, help="MRPC's training file, for the row bert")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--program", type=existing, help="a lockstep to measure, in place of building one")
    add("--shape", type=existing, default=HERE, help="a Llama's config.json is in this folder")
    add("--tiny", action="store_true", help="tiny models and rows, to try the benchmark itself")
    add("--cores", type=int, default=2)
    add("--rounds", type=int, default=2, help="the longest runs take part in the first only")
    add("--steps", type=int, default=4, help="per run; the first two are not timed")
    add("--micro-batch", type=int, default=2, help="Lockstep's on one rank, in full and lora")
    add("--set", type=setting, action="append", default=[], help="as gsm8k/lockstep/micro-batch=4")
    add("--retune", action="store_true", help="find the peers' settings anew, if --out has them")
    add("--patience", type=float, default=900, help="seconds after which a run has failed")
    options = parser.parse_args()
    if options.steps < 3 or options.rounds < 1:
        parser.error("expected at least 3 steps and at least 1 round")
    build = BUILD if options.device == "cpu" else BUILD.with_name("build-cuda")
    options.program = options.program or build / "bin/lockstep"
    options.rows = options.rows or possible_rows(options)
    return options


def read_results(options: argparse.Namespace) -> Line:
    """What --out holds so far. Rows of another setup would not belong in one table."""
    config = json.loads((options.shape / "config.json").read_text())
    setup = {
        "device": options.device,
        "cores": options.cores,
        "tiny": options.tiny,
        "shape": config,
    }
    path = options.out / "results.json"
    results: Line = json.loads(path.read_text()) if path.exists() else {"setup": setup, "rows": {}}
    if changed := [name for name in setup if results["setup"][name] != setup[name]]:
        sys.exit(f"{path} was measured with another --{changed[0]}; name another --out")
    return results


def write_results(results: Line, out: Path) -> None:
    results["rows"] = {name: results["rows"][name] for name in TABLE if name in results["rows"]}
    for row in results["rows"].values():
        cost = row.get("cost_of_a_token", {})
        row["limit_tokens_per_second"] = limit_of(cost, results["machine"])
    out.mkdir(parents=True, exist_ok=True)
    (out / "results.partial").write_text(json.dumps(results, indent=1) + "\n")
    (out / "results.partial").replace(out / "results.json")
    if results["rows"]:
        plot(results, out / "results.png")


def measure_rows(bench: Bench, work: str, names: list[str]) -> dict[str, Line]:
    """Rows of one work share their runs."""
    wanted = {contender for name in names for contender in TABLE[name].contenders}
    try:
        everyone = bench.adjusted(work, WORKS[work](bench))
        contenders = {name: everyone[name] for name in everyone if name in wanted}
        measure = measure_on_nodes if work == "nodes" else Bench.alternate
        summaries = measure(bench, contenders)
    except Failure as failure:
        return {name: {"passed": False, "failed": str(failure)} for name in names}
    rows = {name: judge(TABLE[name], summaries, bench.machine) for name in names}
    for name, row in rows.items():
        ours = TABLE[name].contenders[0]
        row["cost_of_a_token"] = cost_of_a_token(bench, contenders[ours], summaries[ours])
    return rows


def remeasure_machine(bench: Bench, results: Line) -> None:
    rates = best_rates(results.get("machine", {}), measure_machine(bench))
    results["machine"] = bench.machine = rates


def run(bench: Bench, results: Line) -> bool:
    options = bench.options
    remeasure_machine(bench, results)
    if options.retune or "library" not in results.get("peer_settings", {}):
        print("Finding the peers' best settings", file=sys.stderr)
        results["peer_settings"] = find_peer_settings(bench)
    bench.peer_settings = results["peer_settings"]
    write_results(results, options.out)

    for work in dict.fromkeys(TABLE[name].work for name in options.rows):
        names = [name for name in options.rows if TABLE[name].work == work]
        print(f"Measuring {', '.join(names)}", file=sys.stderr)
        start = time.perf_counter()
        rows = measure_rows(bench, work, names)
        circumstances = {
            "minutes": round((time.perf_counter() - start) / 60, 1),
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "versions": versions(options.program),
        }
        for name, row in rows.items():
            results["rows"][name] = {"title": TABLE[name].title} | row | circumstances
            brief = {key: value for key, value in row.items() if key != "contenders"}
            print(json.dumps({"row": name} | brief), flush=True)
        remeasure_machine(bench, results)
        write_results(results, options.out)
    return all(results["rows"][name]["passed"] for name in options.rows)


def main() -> int:
    options = parse_options()
    use_cores(options.cores)
    results = read_results(options)
    with tempfile.TemporaryDirectory() as folder:
        try:
            return 0 if run(Bench(options, Inputs(options, Path(folder))), results) else 1
        except Failure as failure:
            sys.exit(f"Cannot find the peers' settings: {failure}")


if __name__ == "__main__":
    sys.exit(main())
