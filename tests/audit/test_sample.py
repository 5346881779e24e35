"""The sample release, as a user would audit it."""


def test_the_release_passes_without_flags(packager, sample_release):
    for path in (sample_release, sample_release.parent):
        result = packager("audit", path, "--json")
        document = result.json()
        assert (result.returncode, len(document["wheels"])) == (0, 4)
        assert all(row["targets"]["strix-halo"] for row in document["coverage"])
        assert any("hipblaslt/library" in row["component"] for row in document["coverage"])


def test_it_fails_for_a_gpu_that_it_was_not_built_for(packager, sample_release):
    findings = packager("audit", sample_release, "--target", "gfx1030", "--json").json()["findings"]
    assert {f["code"] for f in findings if f["severity"] == "error"} == {
        "gpu-code-missing",
        "gpu-data-missing",
    }
