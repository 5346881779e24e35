"""Runs batch files on a Windows host, whichever DefaultShell its sshd has."""

import hashlib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING

from packager.lab.transports.sftp import share_bytes
from packager.lab.transports.transport import TransportError

if TYPE_CHECKING:
    from asyncssh import SFTPClient, SSHClientConnection

_ANSWER_SECONDS = 120
_BATCH_STARTED = "packager-batch"
_PREAMBLE = (
    "@echo off",
    # The registry may turn on `!name!`, or turn off `%~dp0`.
    "setlocal EnableExtensions DisableDelayedExpansion",
    "chcp 65001 >nul <nul",
    "set MSYS2_ARG_CONV_EXCL=",
    # Or Python's install manager downloads a Python when it has none.
    "set PYTHON_MANAGER_AUTOMATIC_INSTALL=false",
)


@dataclass(frozen=True, slots=True)
class WindowsShell:
    connection: "SSHClientConnection"
    sftp: "SFTPClient"
    workdir: str
    is_posix: bool

    async def command_for(self, lines: Sequence[str], *arguments: str) -> str:
        """Upload a batch file, and return the command that runs it. The arguments must need no quotes."""
        batch = "".join(f"{line}\r\n" for line in (*_PREAMBLE, *lines)).encode()
        # It lies outside the job's folder, which could not be deleted while cmd.exe has a file in it open.
        path = f"{self.workdir}/start-{hashlib.sha256(batch).hexdigest()[:8]}.cmd"
        await share_bytes(self.sftp, batch, sftp_path(path))
        words = ["cmd.exe", "/d", "/c", str(PureWindowsPath(path)), *arguments]
        if self.is_posix:  # Git's bash would take /d and /c for drives.
            return f"MSYS2_ARG_CONV_EXCL='*' {shlex.join(words)}"
        return " ".join(words)  # The same for cmd.exe and PowerShell.

    async def output_of(self, lines: Sequence[str]) -> str:
        """No exit status: PowerShell does not pass it on, and asyncssh keeps only its lowest byte."""
        command = await self.command_for([f"echo {_BATCH_STARTED}", *lines])
        greeting, started, output = (await _output(self.connection, command)).partition(_BATCH_STARTED)
        if not started:
            raise TransportError(
                "agent-failed",
                f"the host's shell did not run cmd.exe: {last_words(greeting)}",
                "check that the host runs Windows, as the release does, and that it may run batch files",
            )
        return output


async def windows_shell(connection: "SSHClientConnection", sftp: "SFTPClient", workdir: str) -> WindowsShell:
    # Only a POSIX shell drops the backslash.
    is_posix = "packager-shell" in await _output(connection, r"echo packager\-shell")
    return WindowsShell(connection, sftp, workdir, is_posix)


def sftp_path(path: str) -> str:
    """Windows' SFTP server writes D:/lab as /D:/lab."""
    return f"/{path}" if path[1:2] == ":" else path


def batch_line(words: Sequence[str]) -> str:
    """A program, whose path may start at the user's home, and its arguments."""
    program, *arguments = map(_quoted, words)
    return " ".join([re.sub(r'^"~[/\\]', r'"%USERPROFILE%\\', program), *arguments])


def last_words(output: str) -> str:
    lines = [line.strip()[:400] for line in output.splitlines() if line.strip()]
    return " ".join(lines[-2:]) or "it printed nothing"


def _quoted(word: str) -> str:
    if re.fullmatch(r"[\w.-]+|-V:[\w./-]+", word):  # `py` takes its version switch only without quotes.
        return word
    # A doubled quote is one quote to the program, and leaves cmd.exe inside the quotes.
    escaped = re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""').replace("%", "%%")
    return f'"{escaped}"'


async def _output(connection: "SSHClientConnection", command: str) -> str:
    import asyncssh

    streams = {"stdin": asyncssh.DEVNULL, "stderr": asyncssh.STDOUT}
    async with connection.create_process(command, encoding="utf-8", errors="replace", **streams) as process:
        try:
            ended = await process.wait(timeout=_ANSWER_SECONDS)
        except asyncssh.TimeoutError as error:
            return f"{error.stdout!s}\nit did not end in {_ANSWER_SECONDS} s"
    if ended.returncode is None:
        raise asyncssh.ConnectionLost("it closed while a command was running")
    return str(ended.stdout)
