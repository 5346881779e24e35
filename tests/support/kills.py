"""Kills the command line at a chosen step, as SIGKILL would: no `finally` runs, and nothing is flushed."""

import os
import sys
import tempfile

KILLED = 137
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT


def _step(event, args, folder):
    """A name for it, if it is a request or a change below `folder`. Loopback servers keep no connection."""
    if event == "socket.connect":
        return "request"
    is_change = event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir") or (
        event == "open" and args[2] & _WRITES
    )
    path = args[event == "os.rename"] if is_change else None
    if isinstance(path, str | os.PathLike) and not (event in ("os.remove", "os.rmdir") and args[1] != -1):
        path = os.path.abspath(path)
        if path.startswith(folder):
            return f"{event.removeprefix('os.')} {os.path.relpath(path, folder)}"
    return None


def run_until(command, folder, is_fatal):
    """Runs `command()` in a fork, up to the step for which `is_fatal(number, name)`.

    Returns the exit status, and the names of the steps that were reached.
    """
    with tempfile.TemporaryFile("w+", buffering=1) as log:
        child = os.fork()
        if not child:
            _be_the_child(command, os.path.realpath(folder), is_fatal, log)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log.seek(0)
        return status, log.read().splitlines()


def _be_the_child(command, folder, is_fatal, log):
    steps, status = [], 99

    def watch(event, args):
        if name := _step(event, args, folder):
            print(name, file=log)
            if is_fatal(len(steps), name):
                os._exit(KILLED)
            steps.append(name)

    try:
        sys.addaudithook(watch)
        status = command().returncode
    finally:
        os._exit(status)
