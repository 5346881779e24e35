"""Installs this release, runs models and benchmarks on its provider, and finds out why they do not run.

python run_onnx.py --install [DIR]                make or repair an environment for this GPU
python run_onnx.py --prompt TEXT MODEL_DIR        stream a model's answer
python run_onnx.py --benchmark SCRIPT [ARGS...]   run a script with the provider's environment
python run_onnx.py --configure MODEL_DIR          select the provider in genai_config.json
python run_onnx.py --doctor [MODEL_DIR]           check the installation, the GPU and the model
python run_onnx.py MODEL.onnx                     run a plain model once, with random inputs
"""

from __future__ import annotations

import argparse
import io
import os
import signal
import sys
from pathlib import Path

from .adapters import software_adapter
from .answer import Question
from .arguments import DEFAULT_MOST_TOKENS, parse_arguments
from .benchmark import SCRIPT_FLAG, run_benchmark, serve_script
from .child import launcher_command
from .configure import configure_model
from .doctor import Doctor
from .facts import RELEASE_FACTS, Release, read_release
from .genai_config import check_parts, read_model_config, refuse_pointer
from .gpu import software_finding
from .graph import check_numbers
from .handover import STAY_FLAG, hand_over, venv_to_use
from .indexes import PIP_FLAG, serve_pip
from .install import Installer, InstallRequest, diagnose
from .model_check import ModelRequest
from .placement import check_placement
from .probe import run_probe
from .probe_child import PROBE_FLAG, serve_probe
from .problems import (
    EXIT_BAD_ENVIRONMENT,
    EXIT_BAD_INPUT,
    EXIT_FAILED,
    EXIT_INTERRUPTED,
    LauncherError,
    has_errors,
    print_findings,
    print_json,
    printable,
)
from .prompt import Conversation, describe_speed
from .report import print_diagnosis, print_graph_run


def _install_command(release: Release, args: argparse.Namespace) -> int:
    request = InstallRequest(
        args.model, args.timeout, args.python, args.target or (), args.dependencies or ()
    )
    installer = Installer(release, request)
    done = installer.run()
    diagnosed, observed = diagnose(installer.venv, args.timeout)
    findings = installer.findings + diagnosed
    if args.json:
        print_json(findings, {"install": done, **observed})
        return EXIT_FAILED if has_errors(findings) else 0
    print_diagnosis(findings, observed, with_model=False, with_libraries=False)
    if has_errors(findings):
        print(
            printable(f"The release is installed in {done['path']}, but cannot run until that is put right.")
        )
        return EXIT_FAILED
    print(printable(f"The release is installed in {done['path']}. Next, with no need to activate it:"))
    print(printable(f"  {launcher_command('--prompt', 'Why is the sky blue?', 'MODEL_DIR')}"))
    return 0


def _prompt_command(release: Release, args: argparse.Namespace) -> int:
    question = Question(
        text=args.prompt,
        folder=str(args.model.absolute()),
        image=args.image and str(args.image.absolute()),
        most_tokens=args.max_tokens or DEFAULT_MOST_TOKENS,
        is_shown=not args.json,
        timeout=args.timeout,
    )
    if sys.stderr.isatty():
        print("Loading the model. A first load can take minutes.", file=sys.stderr)
    conversation = Conversation(release, question)
    answer = conversation.run()
    if args.json:
        print_json(conversation.findings, {"answer": answer})
    else:
        print_findings(conversation.findings, sys.stderr)
        print(printable(f"Device: {answer['device']['description']}\nSpeed: {describe_speed(answer)}"))
    return EXIT_FAILED if has_errors(conversation.findings) else 0


def _configure_command(release: Release, args: argparse.Namespace) -> int:
    backup = configure_model(args.model, release.provider, all_parts=args.all_parts)
    config = read_model_config(args.model)
    findings = check_parts(config, release.provider)
    if args.json:
        print_json(findings, {"changed": backup is not None, "backup": str(backup) if backup else None})
        return EXIT_FAILED if has_errors(findings) else 0
    print_findings(findings, sys.stdout)
    if backup:
        print(f"{config.path} now selects {release.provider.name}. The old file is {backup.name}.")
    else:
        print(f"{config.path} already selects {release.provider.name}.")
    return EXIT_FAILED if has_errors(findings) else 0


def _doctor_command(release: Release, args: argparse.Namespace) -> int:
    if sys.stderr.isatty():
        print("Checking. A model's first load can take minutes.", file=sys.stderr)
    doctor = Doctor(release, args.timeout)
    compare = args.compare_cpu or args.reference is not None
    doctor.examine(
        args.model and ModelRequest(args.model, args.timeout, compare, args.reference, args.max_divergence)
    )
    if args.json:
        print_json(doctor.findings, doctor.observed)
    else:
        print_diagnosis(doctor.findings, doctor.observed, args.model is not None)
    return EXIT_FAILED if has_errors(doctor.findings) else 0


def _model_command(release: Release, args: argparse.Namespace) -> int:
    model, provider = args.model.absolute(), release.provider
    if not model.is_file():
        hint = "a model's folder goes with --doctor, --configure or a benchmark" if model.is_dir() else ""
        raise LauncherError(EXIT_BAD_INPUT, "input-invalid", f"there is no ONNX file at {model}", hint)
    for path in filter(Path.is_file, (Path(f"{model}{weights}") for weights in ("", ".data", "_data"))):
        refuse_pointer(path)
    probe = run_probe(
        "graph", args.timeout, model=str(model), compare=args.compare_cpu, imports=["onnxruntime"]
    )
    print(probe.output, end="", file=sys.stderr)
    if probe.failure:
        raise LauncherError(probe.status, probe.failure.code, probe.failure.message, probe.failure.hint)
    findings = check_placement(probe.result["placement"], provider, model.name)
    findings += check_numbers(probe.result["outputs"], provider, model.name)
    if software := software_adapter(probe.offered, probe.adapters, probe.loaded):
        findings.append(software_finding(provider, software, []))
    if args.json:
        print_json(findings, {"graph": probe.result})
    else:
        print_graph_run(probe.result)
        print_findings(findings, sys.stdout)
    return EXIT_FAILED if has_errors(findings) else 0


def _run_command(release: Release, args: argparse.Namespace) -> int:
    # So that a child is ended, and its temporary folder removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if args.install:
        return _install_command(release, args)
    if args.prompt:
        return _prompt_command(release, args)
    command = _doctor_command if args.doctor else _configure_command if args.configure else _model_command
    return command(release, args)


def _dispatch(release: Release, arguments: list[str]) -> int:
    if arguments[:1] == [PIP_FLAG]:
        serve_pip(release, Path(arguments[1]), arguments[2:])
    if arguments == [PROBE_FLAG]:
        serve_probe(release)
        return 0
    if arguments[:1] == [SCRIPT_FLAG] and arguments[1:]:
        serve_script(release, Path(arguments[1]), arguments[2:])
        return 0
    stays = arguments[:1] == [STAY_FLAG]
    arguments = arguments[stays:]
    args = None if arguments[:1] == ["--benchmark"] and arguments[1:] else parse_arguments(arguments, __doc__)
    stays = stays or bool(args and (args.install or args.configure))
    try:
        if not stays and (venv := venv_to_use(release, must_be_sound=not (args and args.doctor))):
            return hand_over(venv, arguments)
        return (
            _run_command(release, args) if args else run_benchmark(release, Path(arguments[1]), arguments[2:])
        )
    except BrokenPipeError:  # As under `| head`. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_FAILED
    except OSError as error:
        place = error.filename2 or error.filename
        message = f"{error.strerror}: {place}" if place else str(error)
        raise LauncherError(EXIT_BAD_ENVIRONMENT, "environment-failed", message) from error


def main(arguments: list[str] | None = None) -> int:
    """Also a console script's entry point."""
    arguments = sys.argv[1:] if arguments is None else arguments
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        return _dispatch(read_release(RELEASE_FACTS), arguments)
    except LauncherError as error:
        print_findings([error.finding], sys.stderr)
        if "--json" in arguments and not {"--benchmark", SCRIPT_FLAG}.intersection(arguments):
            print_json([error.finding], {})
        return error.status
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED


if __name__ == "__main__":
    sys.exit(main())
