"""The ways in which revisions of AMD's binary package differ."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Variant:
    compiler_dll: bool = True
    """`hip-compiler.dll` is a file of its own, and not linked into the plugin."""
    generic_kernels: bool = False
    """One `gfx11-generic` kernel library serves the whole family."""
    lib_prefix: bool = False
    """hipBLASLt is `libhipblaslt.dll` with `libhipblaslt.dll.a`."""
    flat_data: bool = False
    """hipBLASLt's data has no folder for each architecture."""
    fusion_patterns: bool = True
    """`HipFusionPatterns.pdl.mlir` is present."""
    hipdnn_backend: bool = True
    """`hipdnn_backend.dll` is present."""
    tensilelite_host: bool = True
    """`tensilelite-host.dll` is present, and hipBLASLt imports it."""


DEFAULT_VARIANT = Variant()
