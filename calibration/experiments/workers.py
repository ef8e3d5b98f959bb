"""Doing independent jobs side by side: in local processes, or on a Ray cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from coordinator.protocol.errors import MuteError

Spread = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]
"""Like `map`, in the order in which the jobs finish."""


def locally(workers: int, work: Callable[[Any], Any], jobs: Sequence[Any]) -> Iterator[Any]:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _follow_parent)
    others = set(multiprocessing.active_children())
    try:
        for done in as_completed([pool.submit(_on_one_core, work, job) for job in jobs]):
            yield done.result()
    except BrokenProcessPool as error:
        raise MuteError("A worker was killed. If memory ran out, use fewer --workers.") from error
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        # Every job resumes, so none is waited for.
        for child in set(multiprocessing.active_children()) - others:
            child.kill()


def on_ray(
    address: str, gpus: float, work: Callable[[Any], Any], jobs: Sequence[Any]
) -> Iterator[Any]:
    try:
        import ray
    except ImportError as error:
        raise MuteError("--ray needs Ray: pip install ray") from error
    try:
        ray.init(address=address, logging_level="ERROR")
    except (ConnectionError, ValueError) as error:
        raise MuteError(f"Cannot reach Ray at {address}: {error}") from error
    try:
        task = ray.remote(num_cpus=1, num_gpus=gpus)(lambda job: _on_one_core(work, job))
        pending = [task.remote(job) for job in jobs]
        while pending:
            [done], pending = ray.wait(pending)
            yield ray.get(done)
    except ray.exceptions.RayError as error:
        raise MuteError(f"A job failed on Ray: {getattr(error, 'cause', error)}") from error
    finally:
        ray.shutdown()


def _on_one_core(work: Callable[[Any], Any], job: Any) -> Any:
    import torch

    torch.set_num_threads(1)
    return work(job)


def _follow_parent() -> None:
    """The parent handles Ctrl-C, and a worker ends when the parent does, however that goes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
