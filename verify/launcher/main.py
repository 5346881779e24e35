"""Runs models and benchmarks on this release's execution provider."""

from __future__ import annotations

import sys
from pathlib import Path

from .benchmark import run_benchmark
from .facts import RELEASE_FACTS, read_release
from .problems import EXIT_BAD_INPUT, EXIT_INTERRUPTED, LauncherError


def main(arguments: list[str]) -> int:
    if len(arguments) < 2 or arguments[0] != "--benchmark":
        print("usage: run_onnx.py --benchmark SCRIPT [ARGS...]", file=sys.stderr)
        return EXIT_BAD_INPUT
    try:
        run_benchmark(read_release(RELEASE_FACTS), Path(arguments[1]), arguments[2:])
    except LauncherError as error:
        print(f"error: {error}\n  hint {error.finding.hint}", file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
