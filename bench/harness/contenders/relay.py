"""A program that copies bytes from one port to another: the floor, or one given with --extra."""

from ..tools import Command
from .base import Contender, Job, Site


class Relay(Contender):
    def __init__(self, name: str, command: list[str]) -> None:
        super().__init__(name, command[0])
        self._command = command

    def version(self) -> str:
        return ""

    def supports(self, job: Job) -> bool:
        return not job.tls and job.http2 == job.backend_http2

    def configure(self, job: Job, site: Site) -> Command:
        return [word.format(port=site.port, origin=job.backends[0]) for word in self._command]
