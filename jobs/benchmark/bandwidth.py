"""What a disk can do at best, for a file of a given size."""

import mmap
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PIECE = 4 << 20


def bytes_per_second(path: Path, size: int, threads: int) -> tuple[float, float]:
    """Writes and syncs, and then reads, random bytes with direct I/O into reserved space."""
    buffers = [mmap.mmap(-1, PIECE, mmap.MAP_PRIVATE) for _ in range(threads)]
    for buffer in buffers:
        buffer.madvise(mmap.MADV_HUGEPAGE)  # On small pages, the kernel splits each request.
        buffer.write(os.urandom(PIECE))
    size -= size % PIECE
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_DIRECT)
    os.posix_fallocate(file, 0, size)

    def rate(call: Callable[[int, list[mmap.mmap], int], int]) -> float:
        def share(thread: int) -> int:
            offsets = range(thread * PIECE, size, threads * PIECE)
            return sum(call(file, [buffers[thread]], offset) for offset in offsets)

        start = time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            moved = sum(pool.map(share, range(threads)))
        os.fsync(file)
        return moved / (time.perf_counter() - start)

    rates = rate(os.pwritev), rate(os.preadv)
    os.close(file)
    path.unlink()
    os.sync()
    return rates


def drop_from_cache(folder: Path) -> None:
    os.sync()
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
