"""The README in the archive of a release that has a launcher."""

import textwrap
from collections.abc import Collection, Iterable, Iterator

from packager.assemble.writing.instructions import Instruction, launcher_command, launcher_steps
from packager.recipe.info import ReleaseInfo, Target

README_NAME = "README.txt"
_WIDTH = 90
_BENCHMARKS = {
    "benchmark_e2e.py": "-i MODEL_DIR -l 128 -g 128",
    "vlm_benchmark.py": "-m MODEL_DIR -i photo.jpg",
}


def has_own_readme(paths: Iterable[str]) -> bool:
    """Whether the recipe ships a file of that name, which then takes the generated one's place."""
    return README_NAME.lower() in map(str.lower, paths)


def readme_text(info: ReleaseInfo, paths: Collection[str]) -> str:
    """`paths` are the archive's other files."""
    return "\n\n".join(_paragraphs(info, paths)) + "\n"


def readme_title(info: ReleaseInfo) -> str:
    provider = f"{info.policy.provider.name} " if info.policy.provider else ""
    return f"The {provider}execution provider {info.version}, for Python {info.python} on {info.platform}"


def _paragraphs(info: ReleaseInfo, paths: Collection[str]) -> Iterator[str]:
    yield readme_title(info)
    if info.sample:
        yield "This is a stand-in, built on packager's sample payload. It uses no GPU."
    if info.policy.targets:
        yield "It is made for these GPUs:"
        yield "\n".join(f"  - {_describe(target)}" for target in info.policy.targets)
    for instruction in (*launcher_steps(info), *_further_steps(info, paths)):
        yield textwrap.fill(instruction.text, _WIDTH, break_on_hyphens=False)
        yield "\n".join(f"    {command}" for command in instruction.commands)


def _describe(target: Target) -> str:
    archs = ", ".join(target.archs) or "its architecture is unconfirmed"
    title = target.label if archs == target.label else f"{target.label} ({archs})"
    return f"{title}: {', '.join(target.adapters)}" if target.adapters else title


def _further_steps(info: ReleaseInfo, paths: Collection[str]) -> Iterator[Instruction]:
    if runs := [f"--benchmark {script} {flags}" for script, flags in _BENCHMARKS.items() if script in paths]:
        yield Instruction(
            "To measure speed, first select the provider in the model's genai_config.json:",
            tuple(launcher_command(info, arguments) for arguments in ("--configure MODEL_DIR", *runs)),
        )
    yield Instruction(
        "If something is wrong, run --install again, which repairs the environment, or ask the doctor. "
        "--help lists every option.",
        (launcher_command(info, "--doctor MODEL_DIR"),),
    )
