"""Starts programs in the background, reads what they cost, and leaves none behind."""

import contextlib
import os
import random
import resource
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Self

from .tools import BenchError, Command

# Below Linux's ephemeral range, so that no outgoing connection takes a port before its server binds it.
_unused_ports = random.sample(range(20_000, 32_000), 12_000)
_open_workspaces: set["Workspace"] = set()
_starting = threading.RLock()


class Process:
    """A program and its descendants, which share a process group."""

    def __init__(self, command: Command, log: Path, environment: Mapping[str, str], talks: bool) -> None:
        self.log = log
        self.started = time.monotonic()
        with log.open("w") as output:
            self._child = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if talks else output,
                stderr=output,
                cwd=log.parent,
                env={**os.environ, **environment},
                text=True,
                process_group=0,
            )
        self.pid = self._child.pid

    def write_line(self, line: str) -> None:
        print(line, file=self._child.stdin, flush=True)

    def lines(self) -> Iterator[str]:
        assert self._child.stdout, "the process was not started with talks=True"
        return self._child.stdout

    def read_line(self) -> str:
        if line := next(self.lines(), None):
            return line
        raise self.failure("ended early")

    def has_exited(self) -> bool:
        return self._child.poll() is not None

    def interrupt(self) -> None:
        self._child.send_signal(signal.SIGINT)
        self._child.wait()

    def failure(self, what: str) -> BenchError:
        last_lines = self.log.read_text(errors="replace").splitlines()[-12:]
        return BenchError("\n    ".join([f"{self.log.stem} {what}", *last_lines]))

    def cpu_seconds(self, threads: str = "") -> float:
        """User and kernel time, over every thread whose name starts with `threads`."""
        return sum(nanoseconds for nanoseconds, _, _ in self._schedules(threads)) / 1e9

    def wake_ups(self) -> int:
        return sum(turns for _, _, turns in self._schedules(""))

    def memory_kib(self) -> int:
        """Resident memory other than program text, with shared pages counted once."""
        lines = (line for member in self.members() for line in (member / "smaps_rollup").read_text().splitlines())
        return sum(int(line.split()[1]) for line in lines if line.startswith(("Pss_Anon:", "Pss_Shmem:")))

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def reap(self) -> None:
        self._child.communicate()

    def _schedules(self, threads: str) -> Iterator[list[int]]:
        """For each thread: nanoseconds run, nanoseconds waited, and turns on a core."""
        for thread in (thread for member in self.members() for thread in member.glob("task/*")):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if (thread / "comm").read_text().startswith(threads):
                    yield [int(word) for word in (thread / "schedstat").read_text().split()]

    def members(self) -> Iterator[Path]:
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(ProcessLookupError):
                if os.getpgid(int(name)) == self.pid:
                    yield Path("/proc", name)


class Workspace:
    """A temporary directory and the processes started in it. All are gone after the `with` block."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="shardgate-bench-"))
        self._processes: list[Process] = []

    def __enter__(self) -> Self:
        with _starting:
            _open_workspaces.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        with _starting:
            self.clear()
            _open_workspaces.remove(self)
        for process in self._processes:
            process.reap()

    def start(
        self, name: str, command: Command, environment: Mapping[str, str] | None = None, talks: bool = False
    ) -> Process:
        with _starting:
            log = self.directory / f"{name}.{len(self._processes)}"
            self._processes.append(Process(command, log, environment or {}, talks))
            return self._processes[-1]

    def clear(self) -> None:
        for process in self._processes:
            process.kill()
        shutil.rmtree(self.directory, ignore_errors=True)


def free_port() -> int:
    while True:
        port = _unused_ports.pop()
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def descriptor_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[1]


def prepare() -> None:
    """Raises the descriptor limit that children inherit, and arranges to clean up on a signal."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptor_limit(), descriptor_limit()))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _abort)


def _abort(number: int, _frame: FrameType | None) -> None:
    with _starting:
        for workspace in _open_workspaces:
            workspace.clear()
        os._exit(128 + number)
