"""One run at a time on a store, on any storage. The holder shows that it lives by rewriting a small file."""

import json
import logging
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from consensus_dask.errors import InputError, Stopped
from consensus_dask.io import files

LOCK, PULSE = ".lock", ".pulse"
BEAT, SILENCE = 2, 20  # seconds between pulses, and without one before the holder counts as dead


@dataclass(frozen=True)
class Lease:
    """It travels with the tasks, so that those of a run that has ended or been displaced write no more."""

    store: str
    holder: bytes

    @property
    def url(self) -> str:
        return f"{self.store}/{LOCK}"

    def check(self) -> None:
        if _peek(self.store, LOCK) != self.holder:
            raise Stopped(f"this run no longer holds {self.store}: another took it over, or a worker can't see it")


@contextmanager
def leased(store: str) -> Iterator[Lease]:
    about = {"host": socket.gethostname(), "space": _process_space(), "pid": psutil.Process().pid}
    lease, ended = Lease(store, json.dumps(about | {"run": uuid.uuid4().hex}).encode()), threading.Event()
    while not files.create(f"{store}/{LOCK}", lease.holder) and (holder := _peek(store, LOCK)) != lease.holder:
        _outlast(store, holder)
    pulse = threading.Thread(target=_pulse, args=(lease, ended), daemon=True)
    pulse.start()
    try:
        yield lease
    finally:
        ended.set()
        release = threading.Thread(target=_release, args=(lease, pulse), daemon=True)
        release.start()
        release.join(SILENCE)  # where the storage is down, the lease is left to lapse


def _outlast(store: str, holder: bytes | None) -> None:
    """Remove a dead run's lock. Only changes are watched, since machines' clocks may differ."""
    about = json.loads(holder or "{}")
    where = f" (process {about['pid']} on {about['host']})" if about else ""
    if about.get("space") != _process_space() or _is_running(about["pid"]):
        first, deadline = _peek(store, PULSE), time.monotonic() + SILENCE
        logging.getLogger(__name__).warning("%s is locked%s; watching whether that run still lives.", store, where)
        while time.monotonic() < deadline and _peek(store, LOCK) == holder:
            if _peek(store, PULSE) not in (first, None):
                raise InputError(f"another run is writing to {store}{where}")
            time.sleep(0.2)
    if _peek(store, LOCK) == holder:
        files.remove(f"{store}/{LOCK}")


def _pulse(lease: Lease, ended: threading.Event) -> None:
    while not ended.wait(BEAT):
        with suppress(Exception):  # the run meets the same trouble, and reports it
            lease.check()
            files.write(f"{lease.store}/{PULSE}", uuid.uuid4().hex.encode())


def _release(lease: Lease, pulse: threading.Thread) -> None:
    pulse.join()
    with suppress(Exception):
        lease.check()
        for name in sorted(files.children(lease.store), reverse=True):
            if name.startswith((LOCK, PULSE)):
                files.remove(f"{lease.store}/{name}")
        Path(lease.store).rmdir()  # only if the run wrote nothing


def _peek(store: str, name: str) -> bytes | None:
    return files.read_all([f"{store}/{name}"])[0]


def _process_space() -> str:
    """The same for two processes only if each can look the other up. Containers may share a host's name."""
    space = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {round(psutil.boot_time())} {space.exists() and space.readlink()}"


def _is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
