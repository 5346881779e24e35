from packaging.metadata import Metadata

from tests.support.project import EVERYTHING, codes, members


def test_metadata_is_valid_and_holds_the_recipes_text_as_text(project):
    summary = 'Says "hi" \\ to {root} and ${HOME}, naïvely 🙂'
    keys = f"""summary = '{summary}'
license = "mit"
requires = ["numpy>=1.21; sys_platform == 'win32'"]
requires_python = ">=3.9"
urls = {{ "Bug reports" = "https://example.org/bugs" }}
package"""
    project.recipe(EVERYTHING.replace("package", keys))
    project.file("LICENSE (MIT).txt", b"MIT")
    assert codes(project.build("--json"), "warning") == []
    metadata = Metadata.from_email(project.metadata(), validate=True)
    assert (metadata.summary, metadata.license_expression) == (summary, "MIT")
    assert float(metadata.metadata_version) >= 2.4
    assert [str(requirement) for requirement in metadata.requires_dist] == [
        'numpy>=1.21; sys_platform == "win32"'
    ]
    assert metadata.project_urls == {"Bug reports": "https://example.org/bugs"}
    assert members(project.wheel())[f"demo-1.0.dist-info/licenses/{metadata.license_files[0]}"] == b"MIT"


def test_a_source_without_a_licence_is_a_warning(project):
    project.file("a.txt")
    assert codes(project.build("--json"), "warning") == ["license-missing"]


def test_an_extension_on_the_stable_abi_is_tagged_so(project):
    project.dll("fast.pyd", imports={"python3.dll": ["Py_IncRef"]})
    project.build()
    assert project.wheel().name == "demo-1.0-cp314-abi3-win_amd64.whl"
    assert "Tag: cp314-abi3-win_amd64" in project.metadata(file="WHEEL")


def test_an_extension_for_another_python_stops_the_build(project):
    project.dll("fast.cp312-win_amd64.pyd", imports={"python312.dll": ["Py_IncRef"]})
    assert set(codes(project.try_build("--json"))) == {"tag-mismatch"}


def test_the_recipes_size_budget_stops_the_build(project):
    project.file("a.txt")
    project.recipe(
        EVERYTHING,
        (project.root / "demo.toml")
        .read_text()
        .split("[[")[0]
        .replace("python", 'max_wheel_size = "1 kB"\npython'),
    )
    assert codes(project.try_build("--json")) == ["size-limit"]
    assert list(project.out.iterdir()) == []
