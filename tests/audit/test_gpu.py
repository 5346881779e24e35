import pytest

from packager.recipe.info import Target
from packager.sample.toolchain import code_object, offload_bundle
from tests.support.audit_inputs import (
    alarms,
    audit_wheels,
    dll,
    gpu_dll,
    messages,
    patched,
    shared_object,
)

TARGETS = ["gfx1150", "gfx1151", "gfx1152"]
NO_CODE = {"error:gpu-code-missing"}
UNREADABLE = {"error:gpu-code-unreadable"}


def test_a_dll_must_cover_every_target(audit):
    report = audit({"demo/k.dll": gpu_dll(TARGETS[:2])}, targets=TARGETS)
    assert alarms(report) == NO_CODE
    assert "k.dll has no code for gfx1152" in messages(report)
    assert report.to_json()["coverage"][0]["targets"] == {"gfx1150": True, "gfx1151": True, "gfx1152": False}
    assert alarms(audit({"demo/k.dll": gpu_dll(TARGETS)}, targets=TARGETS)) == set()


def test_generic_code_covers_its_family_only(audit):
    files = {"demo/k.dll": gpu_dll(["gfx11-generic"], TARGETS)}
    assert alarms(audit(files, targets=TARGETS)) == set()
    assert alarms(audit({"demo/k.dll": gpu_dll(["gfx11-generic"])}, targets=["gfx1170"])) == NO_CODE


def test_compression_and_feature_suffixes(audit):
    files = {"demo/k.dll": gpu_dll(offload_bundle(["gfx90a:xnack-", "gfx1151"], compressed=True))}
    assert alarms(audit(files, targets=["gfx90a", "gfx1151"])) == set()
    assert alarms(audit(files, targets=["gfx1150"])) == NO_CODE


def test_one_bundle_of_many_lost_a_target(audit):
    report = audit({"demo/k.dll": gpu_dll(TARGETS, TARGETS[:2], TARGETS)}, targets=TARGETS)
    assert alarms(report) == NO_CODE
    assert "no code for gfx1152 in 1 of its 3 bundles" in messages(report)


@pytest.mark.parametrize("pattern", ["demo/k_{}.dll", "demo/{}/k_{}.dll"])
def test_dlls_named_by_architecture_are_complete_together(audit, pattern):
    files = {pattern.format(arch, arch): gpu_dll([arch]) for arch in TARGETS}
    assert alarms(audit(files, targets=TARGETS)) == set()
    assert alarms(audit(files, targets=[*TARGETS, "gfx1153"])) == NO_CODE
    assert alarms(audit({**files, "demo/blas.dll": gpu_dll(["gfx1151"])}, targets=TARGETS)) == NO_CODE


def test_unrelated_dlls_do_not_complete_each_other(audit):
    files = {"demo/a_gfx1150.dll": gpu_dll(["gfx1150"]), "demo/b_gfx1151.dll": gpu_dll(["gfx1151"])}
    assert len(audit(files, targets=TARGETS[:2]).findings) == 2


def test_swapped_files_are_noticed_though_the_set_is_complete(audit):
    files = {"demo/k_gfx1150.dll": gpu_dll(["gfx1151"]), "demo/k_gfx1151.dll": gpu_dll(["gfx1150"])}
    assert "k_gfx1150.dll is named for gfx1150, but holds code for gfx1151" in messages(audit(files))
    assert alarms(audit(files, targets=TARGETS[:2])) == NO_CODE
    assert alarms(audit({"demo/k_gfx1150.dll": gpu_dll(["gfx11-generic"])}, targets=TARGETS)) == set()


def test_a_file_named_for_a_target_that_has_no_code_at_all(audit):
    files = {"demo/k_gfx1150.dll": dll(), "demo/k_gfx11-generic.dll": gpu_dll(["gfx11-generic"])}
    assert alarms(audit(files, targets=TARGETS)) == NO_CODE


def test_names_may_give_a_range_of_architectures(audit):
    files = {"demo/k_gfx115X.dll": gpu_dll(TARGETS), "demo/k_gfx110X.dll": gpu_dll(["gfx1100"])}
    assert alarms(audit(files, targets=[*TARGETS, "gfx1100"])) == set()


def test_a_bundle_may_lose_its_only_target(audit):
    assert alarms(audit({"demo/k.dll": gpu_dll(["gfx1151"], [])}, targets=["gfx1151"])) == NO_CODE


def test_elf_flags_outweigh_a_bundles_label(audit):
    report = audit(
        {"demo/k.dll": gpu_dll(offload_bundle({"gfx1151": code_object("gfx1150")}))}, targets=["gfx1151"]
    )
    assert alarms(report) == NO_CODE
    assert "files gfx1150 code under gfx1151" in messages(report)
    assert report.coverage.components[0].archs == ()


def test_loose_code_objects(audit):
    files = {f"demo/asm/{arch}/gemm.co": code_object(arch) for arch in TARGETS}
    assert alarms(audit(files, targets=TARGETS)) == set()
    assert alarms(audit({**files, "demo/asm/norm.hsaco": code_object("gfx1151")}, targets=TARGETS)) == NO_CODE


def test_a_linux_library_is_read_too(wheel):
    library = shared_object(sections={".hip_fatbin": offload_bundle(["gfx1151"])})
    path = wheel({"demo/libk.so": library}, tag="py3-none-manylinux_2_28_x86_64")
    assert alarms(audit_wheels(path, targets=["gfx1151"])) == set()
    assert alarms(audit_wheels(path, targets=["gfx1150"])) == NO_CODE


@pytest.mark.parametrize(
    "make",
    [
        lambda: offload_bundle(TARGETS)[:5000],
        lambda: patched(offload_bundle(TARGETS, compressed=True), 4, b"\x09"),
        lambda: offload_bundle({"gfx1151": b"not an ELF file" * 9}),
        lambda: b"something else",
    ],
)
def test_unknown_is_never_a_pass(audit, make):
    assert alarms(audit({"demo/k.dll": gpu_dll(TARGETS, make())}, targets=TARGETS)) == UNREADABLE
    assert alarms(audit({"demo/k.hsaco": make()})) == UNREADABLE


def test_magic_words_outside_the_sections_mean_nothing(audit):
    constants = b"__CLANG_OFFLOAD_BUNDLE__\xff\xffCCOB gfx1151"
    files = {"demo/llvm.dll": dll(sections={".rdata": constants}), "demo/rails.co": "define user greet\n"}
    report = audit(files, targets=TARGETS)
    assert report.coverage.components == ()
    assert messages(report).startswith("no AMD GPU code was found")


def test_an_unresolved_target_is_only_a_warning(audit):
    unsettled = Target(name="gpt2", label="GPT2", candidates=["gfx1152", "gfx1153"])
    report = audit({"demo/k.dll": gpu_dll(["gfx1151", "gfx1152"])}, targets=["gfx1151", unsettled])
    assert alarms(report) == {"warning:target-unresolved"}
    assert report.to_json()["coverage"][0]["targets"] == {"gfx1151": True, "gpt2": None}


@pytest.mark.parametrize("step", [1, -1])
def test_every_bundle_section_is_read(audit, step):
    bundles = [offload_bundle(TARGETS), offload_bundle(TARGETS[:2])][::step]
    twice = dll(sections=dict(zip((".hip_fat", ".hip_two"), bundles, strict=True)))
    assert alarms(audit({"demo/k.dll": twice.replace(b".hip_two", b".hip_fat")}, targets=TARGETS)) == NO_CODE
