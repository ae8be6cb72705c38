"""What a proxy costs with no load: to start, and to wait."""

import time
from collections.abc import Sequence

from ..contenders.base import Contender, Instance, Job
from ..processes import Workspace
from .result import Sample
from .rows import Metric

SETTLE_SECONDS = 2


def start_up(contender: Contender, job: Job, cores: str) -> Sample:
    with Workspace() as workspace:
        process = contender.start(job, workspace, cores).process
        return {Metric.START_UP: (time.monotonic() - process.started) * 1e3, "CPU ms": process.cpu_seconds() * 1e3}


def idle(instances: Sequence[Instance], seconds: int) -> list[Sample]:
    """Idle processes hardly disturb each other, so all are watched at once."""
    time.sleep(SETTLE_SECONDS)
    before = [(instance.process.cpu_seconds(), instance.process.wake_ups()) for instance in instances]
    time.sleep(seconds)
    return [
        {
            Metric.IDLE: (instance.process.cpu_seconds() - cpu) / seconds * 1e6,
            "wake-ups/s": (instance.process.wake_ups() - wake_ups) / seconds,
        }
        for instance, (cpu, wake_ups) in zip(instances, before, strict=True)
    ]
