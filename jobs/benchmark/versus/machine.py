"""What this machine can do at best, and the software that is measured on it."""

import subprocess
from importlib.metadata import distributions, version
from pathlib import Path

from bandwidth import bytes_per_second
from runs import HERE, Line

from versus.bench import Bench
from versus.launch import Contender, Failure, read_lines
from versus.works import ROW_LENGTH, ROWS

DISK_BYTES = 1 << 30
TRL = HERE.parents[1] / ".deps/trl/site-packages"


def kernel_rates(bench: Bench, shape: Path, tokens: int) -> Line:
    """The tool lies beside the program, or where the program's build has it."""
    folder: Path = bench.options.program.parent
    tools = [folder / "kernel_rates", folder.parent / "jobs/benchmark/kernel_rates"]
    tool = next((path for path in tools if path.exists()), None)
    if tool is None or bench.options.device != "cpu":
        raise Failure(f"they need a CPU build and its target kernel_rates, at {tools[-1]}")
    words = [tool, shape / "config.json", bench.options.cores, tokens]
    rates = read_lines(list(map(str, words)), bench.options.patience)[0]
    del rates["arrival"]
    return rates


def measure_machine(bench: Bench) -> Line:
    tokens = bench.options.micro_batch * bench.inputs.length(ROW_LENGTH)
    machine: Line = {"micro_batch_tokens": tokens}
    try:
        machine |= kernel_rates(bench, bench.inputs.shape, tokens)
        if "mixture" in bench.options.rows:
            shape = bench.inputs.sized("mixture", HERE / "mixture")
            rates = kernel_rates(bench, shape, ROWS * bench.inputs.length(ROW_LENGTH))
            machine["mixture_sums_seconds"] = rates["integer_sums_seconds"]
    except Failure as failure:
        machine["kernel_rates_failed"] = str(failure)
    try:
        size = bench.inputs.length(DISK_BYTES)
        written, read = bytes_per_second(bench.inputs.folder / "disk", size, threads=4)
        machine |= {"disk_write_bytes_per_second": written, "disk_read_bytes_per_second": read}
    except OSError as error:  # Not every file system has direct I/O.
        machine["disk_failed"] = str(error)
    return machine


def versions(program: Path) -> Line:
    ours = subprocess.run([program, "--version"], capture_output=True, text=True, check=True)
    peers = {name: version(name) for name in ("torch", "transformers", "peft", "deepspeed")}
    trl = {found.name: found.version for found in distributions(name="trl", path=[str(TRL)])}
    return {"lockstep": ours.stdout.strip()} | peers | trl


def best_rates(before: Line, now: Line) -> Line:
    """A limit is the best that was seen: a disturbance only ever slows a measurement."""
    rates = [name for name in now if name in before and name.endswith(("_flops", "_per_second"))]
    return before | now | {name: max(before[name], now[name]) for name in rates}


def cost_of_a_token(bench: Bench, contender: Contender, summary: Line) -> Line:
    """In the unit of the machine's rate that bounds it, under that rate's name."""
    if contender.options.get("task") in ("dpo", "distill", "grpo"):
        return {}  # No one rate bounds a step with frozen models or sampling.
    if batch := contender.options.get("generate_batch"):
        files = bench.inputs.chat_model.glob("*.safetensors")
        return {"memory_bytes_per_second": sum(file.stat().st_size for file in files) / batch}
    operations = summary.get("operations_per_token")
    return {"gemm_flops": operations} if operations else {}


def limit_of(cost: Line, machine: Line) -> float | None:
    """Tokens a second, in fp32."""
    return min((machine[rate] / cost[rate] for rate in cost if rate in machine), default=None)
