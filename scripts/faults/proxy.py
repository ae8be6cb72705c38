"""The shardgate under test, and what it says about itself."""

import argparse
import contextlib
import http.client
import json
import os
from collections.abc import Mapping
from pathlib import Path

from harness import output, tools
from harness.contenders.base import make_certificate
from harness.processes import Workspace, free_port
from harness.scale import wait_until_ready


def parser(command: str, purpose: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"scripts/{command}", description=purpose)
    parser.add_argument("--shardgate", type=Path, metavar="PATH", help="the binary (default: build it in release)")
    return parser


def binary(options: argparse.Namespace) -> Path:
    return Path(options.shardgate or tools.build(tools.BENCH.parent, "shardgate")).absolute()


def verdict(problems: list[str]) -> bool:
    for problem in problems[:50]:
        output.warn(problem)
    print(f"Failed, with {len(problems)} problems." if problems else "Passed.")
    return not problems


class Proxy:
    """Its configuration may name `cert.pem` and `key.pem`."""

    def __init__(self, workspace: Workspace, program: Path, configuration: str) -> None:
        self.directory = workspace.directory
        self._admin = free_port()
        # An upgrade runs this path again, so it must outlast a rebuild.
        self._program = self.directory / "shardgate"
        tools.run(["cp", program, self._program])
        make_certificate(self.directory)
        self.configure(configuration)
        self.process = workspace.start("proxy", [self._program, "run"])
        wait_until_ready(self.process, self._admin)

    def configure(self, text: str) -> None:
        (self.directory / "next.toml").write_text(f'admin.address = "127.0.0.1:{self._admin}"\n{text}')
        (self.directory / "next.toml").replace(self.directory / "shardgate.toml")

    def ask(self, command: str) -> None:
        tools.run([self._program, command, "--admin", f"127.0.0.1:{self._admin}"], timeout=90)

    def metrics(self) -> Mapping[str, float]:
        """Each metric without its prefix, by series and also summed over its labels."""
        values: dict[str, float] = {}
        for line in self._get("/metrics").splitlines():
            if line.startswith("shardgate_"):
                series, value = line.removeprefix("shardgate_").rsplit(" ", 1)
                for name in {series, series.partition("{")[0]}:
                    values[name] = values.get(name, 0) + float(value)
        return values

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{json.loads(self._get('/status'))['pid']}/fd"))

    def memory_mib(self) -> float:
        return self.process.memory_kib() / 1024

    def processes(self) -> int:
        self.process.has_exited()  # Reaps the first, if an upgrade has replaced it.
        return len(list(self.process.members()))

    def panics(self) -> list[str]:
        """From the log, which unlike the counter covers processes that have been replaced."""
        logged = [line for line in self.process.log.read_text(errors="replace").splitlines() if "panicked" in line]
        counted = self.metrics()["panics_total"]
        return logged or ([f"{counted:.0f} panics were counted"] if counted else [])

    def _get(self, path: str) -> str:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._admin, timeout=30)) as client:
            try:
                client.request("GET", path)
                return client.getresponse().read().decode()
            except OSError as error:
                raise self.process.failure(f"did not answer {path}: {error}") from error
