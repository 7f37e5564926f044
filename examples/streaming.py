"""Stream a file of logits through Dask workers that together could not hold it.

Run it as `python examples/streaming.py`. It writes 2 GiB to a temporary directory.
"""

import logging
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import numbact

ROWS, CLASSES, BLOCK_ROWS = 2**19, 1024, 2**11
WORKER_BYTES = 600 * 2**20


def write_logits(path: Path) -> np.ndarray:
    """One block, over and over. Returns that block."""
    block = np.random.default_rng(0).standard_normal((BLOCK_ROWS, CLASSES), np.float32)
    with path.open("wb") as file:
        for _ in range(ROWS // BLOCK_ROWS):
            block.tofile(file)
    return block


def read_block(path: Path, block_id: tuple[int, int]) -> np.ndarray:
    count = BLOCK_ROWS * CLASSES
    return np.fromfile(path, np.float32, count, offset=4 * count * block_id[0]).reshape(-1, CLASSES)


def mean_entropy(logits: np.ndarray) -> np.ndarray:
    """The same code for a NumPy array and a Dask array."""
    return -(numbact.softmax(logits) * numbact.log_softmax(logits)).sum(1).mean(dtype=np.float64)


def main(folder: Path) -> tuple[int, float]:
    """(the file's bytes, the relative difference from the result in memory)."""
    block = write_logits(path := folder / "logits.bin")
    chunks = (BLOCK_ROWS,) * (ROWS // BLOCK_ROWS), (CLASSES,)
    logits = da.map_blocks(read_block, path, chunks=chunks, meta=block[:0, :0])
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=WORKER_BYTES,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster):
        entropy = mean_entropy(logits).compute()
    path.unlink()
    print(f"mean entropy of {ROWS:,} rows: {entropy:.6f}")
    return logits.nbytes, abs(entropy / mean_entropy(block) - 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
