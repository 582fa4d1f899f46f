"""Runs contenders on two Slurm nodes, whose link is throttled until FSDP2 waits half its time."""

import json
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from runs import HERE

from versus.bench import Bench
from versus.launch import Contender, Failure, reason
from versus.measure import Measurements, Summaries

SCRIPT = str(HERE.parents[1] / "tests/cluster/slurm-local.sh")
# Its step on the free link gives the rate.
YARDSTICK = "fsdp2-unthrottled"
OVER_THE_LINK = {
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "eth0",
    "GLOO_SOCKET_IFNAME": "eth0",
    "MASTER_ADDR": "node1",
}


@dataclass
class Cluster:
    folder: Path

    def do(self, action: str, *words: str) -> str:
        command = [SCRIPT, action, str(self.folder), *words]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise Failure(reason(done.stderr))
        return done.stdout

    def bytes_sent(self) -> int:
        """By the first node."""
        link = self.do("run", "ip", "-n", "node1", "-json", "-statistics", "link", "show", "eth0")
        return int(json.loads(link)[0]["stats64"]["tx"]["bytes"])

    def one_rank_on_each_node(self) -> list[str]:
        """The launcher of two ranks that talk through the link."""
        settings = [f"{name}={value}" for name, value in OVER_THE_LINK.items()]
        srun = ["srun", "--mpi=pmix", "--nodes=2", "--ntasks=2"]
        return [SCRIPT, "run", str(self.folder), "env", *settings, *srun]

    def placed(self, contender: Contender) -> Contender:
        srun = (SCRIPT, "run", str(self.folder), "srun", "--mpi=pmix", "--nodes=2", "--ntasks=2")
        return replace(contender, launcher=srun, environment=contender.environment | OVER_THE_LINK)


def measure_on_nodes(bench: Bench, contenders: dict[str, Contender]) -> Summaries:
    if bench.options.device != "cpu":
        raise Failure("NCCL would not use the link between two nodes that are one machine")
    cluster = Cluster(bench.inputs.folder / "cluster")
    measurements = Measurements(bench.options.patience)
    links: Summaries = {}

    def run_all(names: list[str], rate: float | None) -> None:
        cluster.do("rate", "off" if rate is None else f"{8 * rate:.0f}bit")
        for name in names:
            before = cluster.bytes_sent()
            measurements.run(name, cluster.placed(contenders[name]))
            sent = cluster.bytes_sent() - before
            links[name] = {"bytes_sent_per_node": sent, "link_bytes_per_second": rate}

    cluster.do("up")
    try:
        free = [name for name in contenders if name.endswith("-unthrottled")]
        run_all(free, None)
        fsdp = measurements.summaries()[YARDSTICK]
        if "failed" in fsdp:
            raise Failure(f"{YARDSTICK}: {fsdp['failed']}")
        # On a CPU it does not compute while it sends, so the link must take as long as computing.
        computing = fsdp["step_seconds"] * (1 - fsdp["waiting_share"])
        rate = links[YARDSTICK]["bytes_sent_per_node"] / computing
        run_all([name for name in contenders if name not in free], rate)
    finally:
        cluster.do("down")
    return {name: summary | links[name] for name, summary in measurements.summaries().items()}
