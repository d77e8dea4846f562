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

import msgspec
import psutil

from consensus_dask.errors import InputError, Stopped
from consensus_dask.io import files
from consensus_dask.io.urls import is_remote

LOCK = ".lock"
PULSE = ".pulse"
PULSE_SECONDS = 2  # between signs of life: rarer ones cost fewer requests, and keep a second run waiting longer
# Without a pulse for so long, the holder counts as dead. Longer forgives a stalled run, and delays a resume.
MAX_SILENCE_SECONDS = 20
log = logging.getLogger(__name__)


class Holder(msgspec.Struct):
    """The content of a lock file: the host, process id and unique id of the run that holds the lock.

    `space` identifies the machine and its namespace of process ids. Only a process with the same `space` can look up
    `pid`.
    """

    host: str
    space: str
    pid: int
    run: str = ""


@dataclass(frozen=True)
class Lock:
    """A run's exclusive lock on the store at the URL `store`. `content` is what the run wrote to the lock file.

    It is sent with each Dask task, so that a task that outlives its run can see that it must not write.
    """

    store: str
    content: bytes

    @property
    def url(self) -> str:
        """The path or URL of the lock file."""
        return f"{self.store}/{LOCK}"

    def check(self) -> None:
        """Raise `Stopped` unless the lock file is still there and still belongs to this run."""
        if files.read_if_there(self.url) != self.content:
            raise Stopped(f"this run no longer holds {self.store}: another took it over, or its disk can't be seen")


@contextmanager
def locked(store: str) -> Iterator[Lock]:
    """Hold the exclusive lock on the store at this path or URL within the context, and yield the `Lock`.

    Raise `InputError` if another run that is still alive holds it. A thread rewrites a heartbeat file meanwhile.
    Folders that were made only for the lock are removed at the end.
    """
    holder = Holder(socket.gethostname(), _process_space(), psutil.Process().pid, uuid.uuid4().hex)
    lock = Lock(store, json.dumps(msgspec.to_builtins(holder)).encode())
    new_folders = (
        [] if is_remote(store) else [path for path in (Path(store), *Path(store).parents) if not path.exists()]
    )
    _acquire(lock)
    ended = threading.Event()
    pulse = threading.Thread(target=_pulse, args=(lock, ended), daemon=True)
    pulse.start()
    try:
        yield lock
    finally:
        ended.set()
        release = threading.Thread(target=_release, args=(lock, pulse, new_folders), daemon=True)
        release.start()
        release.join(MAX_SILENCE_SECONDS)  # where the storage is down, the lock is left to lapse


def _acquire(lock: Lock) -> None:
    """Create the lock file, replacing one that a dead run left. Raise `InputError` if a live run holds the lock."""
    if is_remote(lock.store) and files.children(lock.store):
        # Replacing results takes the right to delete. Its lack must show now, and not halfway through.
        files.write(trial := f"{lock.store}/{PULSE}.trial", b"")
        files.remove(trial)
    files.create(lock.url, lock.content)
    if (other := files.read_if_there(lock.url)) != lock.content:
        _wait_until_dead(lock, other)
        files.remove(lock.url)
        files.create(lock.url, lock.content)
        lock.check()


def _wait_until_dead(lock: Lock, other: bytes | None) -> None:
    """Wait until the run that holds a store's lock has released it or died. Raise `InputError` if it is alive.

    `lock` is the lock that this run wants, and `other` is the content of the lock file that it found. The other run
    counts as dead if its process is gone from this machine, or if its heartbeat file does not change for
    `MAX_SILENCE_SECONDS`. Timestamps are not used, since machines' clocks may differ.
    """
    try:
        holder = msgspec.json.decode(other or b"", type=Holder)
    except msgspec.DecodeError:  # a power cut has emptied it, or its holder is writing it just now
        holder = None
    if holder and holder.space == _process_space() and not _is_running(holder.pid):
        return
    where = f" (process {holder.pid} on {holder.host})" if holder else ""
    log.warning("%s is locked%s; watching whether that run still lives.", lock.store, where)
    first_pulse = files.read_if_there(f"{lock.store}/{PULSE}")
    deadline = time.monotonic() + MAX_SILENCE_SECONDS
    while (now := files.read_if_there(lock.url)) is not None:
        if now != other or files.read_if_there(f"{lock.store}/{PULSE}") not in (first_pulse, None):
            raise InputError(f"another run is writing to {lock.store}{where}")
        if time.monotonic() > deadline:
            return
        time.sleep(0.2)


def _pulse(lock: Lock, ended: threading.Event) -> None:
    """Rewrite the store's heartbeat file every few seconds until `ended` is set, to show that this run is alive."""
    while not ended.wait(PULSE_SECONDS):
        with suppress(Exception):  # the run meets the same trouble, and reports it
            lock.check()
            files.write(f"{lock.store}/{PULSE}", uuid.uuid4().hex.encode())


def _release(lock: Lock, pulse: threading.Thread, new_folders: list[Path]) -> None:
    """Release a store's lock: wait for the heartbeat thread `pulse` to end, then remove the lock and heartbeat files.

    `new_folders` were created to hold the lock, and are removed too if they are empty. Errors are ignored.
    """
    pulse.join()
    with suppress(Exception):
        lock.check()
        for name in sorted(files.children(lock.store), reverse=True):  # the lock itself goes last
            if name.startswith((LOCK, PULSE)):
                files.remove(f"{lock.store}/{name}")
        for folder in new_folders:
            folder.rmdir()  # which fails if the run wrote anything


def _process_space() -> str:
    """Return text that identifies this machine and its namespace of process ids.

    Two processes with the same text can look each other up by pid. The host's name alone would not do, since containers
    may share it.
    """
    space = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {round(psutil.boot_time())} {space.exists() and space.readlink()}"


def _is_running(pid: int) -> bool:
    """Tell whether a process of this machine still runs."""
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
