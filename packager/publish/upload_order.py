"""The order in which no user can meet a wheel whose requirements are not there yet."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from packager.grouping import grouped
from packager.publish.publication import Asset
from packager.wheelfile.metadata import extras_named, read_headers, wheel_metadata
from packager.wheelfile.names import WheelName, required_name, wheel_name


def in_upload_order(wheels: Sequence[Asset]) -> list[Asset]:
    """Where wheels require each other, what only an extra requires may come later."""
    projects = grouped((wheel_name(WheelName.of(wheel.name).name), wheel) for wheel in wheels)
    needs: dict[str, dict[str, bool]] = {name: {} for name in projects}
    for name, own in projects.items():
        for text in (t for w in own for t in read_headers(wheel_metadata(w.path)).get("requires-dist", ())):
            if (needed := required_name(text)) in projects and needed != name:
                needs[name][needed] = needs[name].get(needed) or not extras_named(text)
    while True:
        try:
            return [wheel for name in TopologicalSorter(needs).static_order() for wheel in projects[name]]
        except CycleError as error:
            needed, name = min(pairwise(error.args[1]), key=lambda edge: needs[edge[1]][edge[0]])
            del needs[name][needed]
