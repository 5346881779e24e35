"""All that a plugin imports. These names are kept working; the modules behind them may move."""

from packager.assemble.choose.payloads import PayloadKind
from packager.audit.coverage import Component
from packager.audit.image import InstalledFile, InstallImage, Wheel
from packager.audit.rule import Rule
from packager.errors import CheckError, InputError, MachineError
from packager.findings import Finding
from packager.formats.elf import ElfSection
from packager.formats.gpu import Bundles, GpuFacts
from packager.formats.pe import Section
from packager.formats.view import FormatError, View
from packager.gpus import Runtime, Vendor
from packager.lab.hosts import Host
from packager.lab.job import Job
from packager.lab.transports.transport import Transport, TransportError
from packager.plugins import hookimpl
from packager.progress import Progress
from packager.publish.publication import Asset, Earlier, Mark, Publisher, PublishRequest, Upload, YankRequest
from packager.recipe.info import Policy, Target
from packager.sources.kinds import SourceKind, SourceRequest

__all__ = [
    "Asset", "Bundles", "CheckError", "Component", "Earlier", "ElfSection", "Finding", "FormatError",
    "GpuFacts", "Host", "InputError", "InstallImage", "InstalledFile", "Job", "MachineError", "Mark",
    "PayloadKind", "Policy", "Progress", "PublishRequest", "Publisher", "Rule", "Runtime", "Section",
    "SourceKind", "SourceRequest", "Target", "Transport", "TransportError", "Upload", "Vendor", "View",
    "Wheel", "YankRequest", "hookimpl",
]  # fmt: skip
