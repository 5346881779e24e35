import pytest

from packager.evidence.files import save_evidence
from packager.evidence.privacy import Redactor, redacted
from tests.support.keys import sign_file
from tests.support.project import codes, snapshot


@pytest.fixture(autouse=True)
def account(monkeypatch):
    monkeypatch.setenv("LOGNAME", "account7")


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("$ /home/owner1/work/.venv/bin/python -S /tmp/x/run.py", "$ <local>/python -S <local>/run.py"),
        ('"/srv/lab 2/a venv/lib/site-packages/ep/a.so"', '"<local>/site-packages/ep/a.so"'),
        (r"in C:\Users\Second Owner\AppData\x.dll now", "in <local>/x.dll now"),
        (r'"D:\\models\\llama\\genai_config.json"', '"<local>/genai_config.json"'),
        (r"\\nas\share\models\llama", "<local>/llama"),
        ("--from=/mnt/a/b.whl PATH=/opt/a/bin:/scratch/b", "--from=<local>/b.whl PATH=<local>/bin:<local>/b"),
        ("file:///var/wheels/a.whl and /home/owner1", "<local>/a.whl and <local>"),
        ("/home/owner1/x belongs to Owner1, not ACCOUNT7", "<local>/x belongs to <user>, not <user>"),
        ("/projects/secret/run.py", "<local>/run.py"),
    ],
)
def test_paths_and_names_go(text, left):
    redactor = Redactor(text=text)
    assert redactor.text(text) == redactor.text(left) == left


@pytest.mark.parametrize(
    "text",
    [
        "/model/layers.0/attn/q_proj/MatMul_Q4 ran on the CPU at 4 tokens/s, 1/2 of it",
        r"/usr/lib/libvulkan.so.1 and C:\Windows\System32\amdhip64.dll",
        "see https://example.org/home/page, or run cmd /c",
    ],
)
def test_what_is_not_private_stays(text):
    assert Redactor().text(text) == text


def leaky(gate, **options):
    run, here = gate.run(host="account7-laptop", **options), gate.project.root
    said = f"{here}/models/llama, for account7"
    checks = [
        c.model_copy(update={"summary": said, "log": said, "observed": {"at": [said]}}) for c in run.checks
    ]
    checks = [new if new.step != "speed" else old for new, old in zip(checks, run.checks, strict=True)]
    return run.model_copy(update={"checks": tuple(checks), "given": (f"{here}/models/llama",)})


def test_nothing_published_has_the_publishers_path_or_name(gate, keys):
    sign_file(gate.save(leaky(gate, fail="placement")), keys / "lab")
    words = ("--to", "dir:site", "--waive", "strix-halo=Known", "--sign", keys / "release", "--json")
    result = gate.project.run("publish", gate.archive, *words)
    assert (result.returncode, codes(result, "warning")) == (0, ["signature-withheld"])
    files = snapshot(gate.project.root / "site")
    for secret in ("account7", "keyowner", "my proj", gate.project.root.parent.name):
        assert [name for name, data in files.items() if secret.encode() in data] == []
    assert sum(b"/llama, for" in data for data in files.values()) == 3


def test_a_pass_under_a_hosts_alias_clears_that_hosts_failure_alone(gate):
    gate.save(leaky(gate, fail="placement"))
    other = gate.run(host="account7-desk", minute=1)
    save_evidence(redacted(other), gate.folder)
    assert "it failed on account7-laptop" in gate.objection()
    alias = redacted(leaky(gate, minute=2))
    assert alias.machine.host.startswith("host-")
    save_evidence(alias, gate.folder)
    assert gate.objection() == ""
