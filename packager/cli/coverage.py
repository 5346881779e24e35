"""The table of targets against the components that need code or data for each."""

from typing import TYPE_CHECKING

from packager.cli.output import print_table

if TYPE_CHECKING:
    from packager.audit.coverage import Component
    from packager.audit.run import Report
    from packager.recipe.info import Target

_MOST_TARGET_COLUMNS = 6


def print_coverage(report: "Report") -> None:
    """Print the table and a blank line; nothing where there are neither targets nor GPU code."""
    targets, components = report.coverage.targets, report.coverage.components
    if not components and not targets:
        return
    if not components:
        print(f"No AMD GPU code was found to check against {', '.join(map(_heading, targets))}.")
    elif not targets:
        print_table(
            ("Component", "Has GPU code for"), ((c.name, " ".join(c.archs) or "nothing") for c in components)
        )
    elif len(targets) > max(_MOST_TARGET_COLUMNS, len(components)):
        print_table(
            ("Target", *(component.name for component in components)),
            ((_heading(t), *(_cell(component, t) for component in components)) for t in targets),
        )
    else:
        print_table(
            ("Component", *map(_heading, targets)),
            ((c.name, *(_cell(c, target) for target in targets)) for c in components),
        )
    print()


def _heading(target: "Target") -> str:
    return target.name if target.name == target.arch else f"{target.name} {target.arch or '(unknown)'}"


def _cell(component: "Component", target: "Target") -> str:
    if target.arch:
        code = component.code_for(target.arch)
        return "yes" if code == target.arch else code or "MISSING"
    covered = [arch for arch in target.candidates if component.code_for(arch)]
    if not covered:
        return "no candidate" if target.candidates else "?"
    return f"if {' or '.join(covered)}"
