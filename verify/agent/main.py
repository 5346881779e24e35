"""Installs and benchmarks one archive on this machine, as the job.json beside it asks.

It reports on stdout, one line of JSON an event. It stops when stdin closes or falls silent, and it
always ends by deleting its own folder.
"""

from __future__ import annotations

import os
import traceback
from pathlib import Path

from .housekeeping import keep_awake
from .job import read_job
from .machine import check_archive, check_installation, check_machine, install
from .session import Session
from .steps import run_steps
from .trials import plan_trials, try_model


def verify(session: Session) -> None:
    if not (check_archive(session) and check_machine(session)):
        return
    trials = plan_trials(session)
    if (report := install(session)) and check_installation(session, report):
        run_steps(session, report["install"]["wheels"])
        for number, (model, benchmarks) in enumerate(trials):
            try_model(session, model, benchmarks, session.job.folder / "models" / str(number))


def main() -> None:
    job = read_job(Path(os.path.abspath(__file__)).parent)
    os.environ.update(job.env)
    keep_awake()
    session = Session(job)
    session.start_watching()
    try:
        verify(session)
    except Exception:
        session.tell("broken", traceback=traceback.format_exc())
        session.leave(finished=False)
    session.leave(finished=True)


if __name__ == "__main__":
    main()
