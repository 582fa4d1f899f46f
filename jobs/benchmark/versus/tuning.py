"""Finds the allocator, library and micro-batch with which eager PyTorch is fastest here.

It tries them one after the other on a slice of the model, whose steps take a tenth of the time.
"""

import json
from ctypes.util import find_library
from dataclasses import replace

from runs import Line

from versus.bench import Bench
from versus.launch import Contender, Failure
from versus.measure import Measurements
from versus.works import ROW_LENGTH, ROWS

MICRO_BATCHES = (2, 1, 4)


def allocators() -> dict[str, dict[str, str]]:
    """Those after the first keep freed memory, which spares page faults, and ask for huge pages."""
    keep = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 40}"
    choices = {"glibc": {}, "glibc-keeping": {"GLIBC_TUNABLES": f"{keep}:glibc.malloc.hugetlb=1"}}
    if library := find_library("tcmalloc_minimal"):
        choices["tcmalloc"] = {"LD_PRELOAD": library, "THP_MEM_ALLOC_ENABLE": "1"}
    if library := find_library("jemalloc"):
        settings = "thp:always,oversize_threshold:0,dirty_decay_ms:-1,muzzy_decay_ms:-1"
        choices["jemalloc"] = {"LD_PRELOAD": library, "MALLOC_CONF": settings}
    return choices


def find_peer_settings(bench: Bench) -> Line:
    config = json.loads((bench.inputs.shape / "config.json").read_text())
    # The head is cut less than the layers: its large tensors are what allocators differ on.
    changes = {
        "num_hidden_layers": max(1, config["num_hidden_layers"] // 10),
        "vocab_size": config["vocab_size"] // 4,
    }
    model = bench.inputs.initial(
        "slice", bench.inputs.reshaped("slice", bench.inputs.shape, changes)
    )
    recipe = bench.random_training(model, ROWS, ROW_LENGTH, bench.options.steps)
    peer = bench.peer(recipe, micro_batch=MICRO_BATCHES[0])
    if bench.options.device == "cpu":
        peer = peer.given(library="mkl")
    measurements = Measurements(bench.options.patience)

    def fastest(candidates: dict[str, Contender]) -> str:
        """Of all so far, by their best steps: a disturbance only ever slows a step."""
        tried = measurements.alternate(candidates, rounds=1)
        speeds = {name: line["fastest"] for name, line in tried.items() if "failed" not in line}
        if not speeds:
            raise Failure(next(iter(tried.values()))["failed"])
        return max(speeds, key=lambda name: speeds[name])

    choices = allocators() if bench.options.device == "cpu" else {"default": {}}
    leader = fastest({name: replace(peer, environment=env) for name, env in choices.items()})
    if bench.options.device == "cpu":
        onednn = measurements.contenders[leader].given(library="onednn")
        leader = fastest({f"{leader}, onednn": onednn})
    peer = measurements.contenders[leader]
    sizes = {f"{leader}, micro-batch {n}": peer.given(micro_batch=n) for n in MICRO_BATCHES[1:]}
    best = measurements.contenders[fastest(sizes)]
    return {
        "micro_batch": best.options["micro_batch"],
        "environment": best.environment,
        "library": best.options.get("library"),
        "tried": {
            name: line.get("fastest", line) for name, line in measurements.summaries().items()
        },
    }
