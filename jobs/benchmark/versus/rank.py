"""Runs a command as one rank on its share of the cores, and then prints its peak resident bytes.

Lockstep and the peers both start through this, alone or under mpirun or srun.
"""

import json
import os
import signal
import subprocess
import sys


def main() -> int:
    ranks, *command = sys.argv[1:]
    rank = os.environ.get("PMIX_RANK", "0") if int(ranks) > 1 else "0"
    cores = sorted(os.sched_getaffinity(0))
    share = len(cores) // int(ranks)
    os.sched_setaffinity(0, cores[int(rank) * share :][:share])
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_SIZE": ranks}
    threads = {"OMP_NUM_THREADS": str(share), "MKL_NUM_THREADS": str(share)}
    process = subprocess.Popen(command, env={**os.environ, **place, **threads})
    _, status, usage = os.wait4(process.pid, 0)
    # In one write, or the lines of ranks that end together run into each other.
    os.write(1, f"\n{json.dumps({'peak_resident': usage.ru_maxrss * 1024})}\n".encode())
    if os.WIFSIGNALED(status):
        sys.exit(f"Error: rank {rank} ended with {signal.Signals(os.WTERMSIG(status)).name}")
    return os.WEXITSTATUS(status)


if __name__ == "__main__":
    sys.exit(main())
