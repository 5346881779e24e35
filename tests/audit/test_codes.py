"""docs/findings.md, or a page that it links to, explains every code."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
CODE = re.compile(r"[a-z]+(-[a-z]+)*")


def nodes_in(*folders):
    files = (file for folder in folders for file in (ROOT / folder).rglob("*.py"))
    return [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]


def codes_in(nodes):
    """The strings that are assigned to a `code`, or passed to anything that has such a parameter."""
    places = {}
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            names = [arg.arg for arg in node.args.args if arg.arg not in ("self", "cls")]
            places.setdefault(node.name, set()).update(i for i, name in enumerate(names) if name == "code")
    for node in (node for node in nodes if isinstance(node, ast.ClassDef)):
        names = [field.target.id for field in node.body if isinstance(field, ast.AnnAssign)]
        for method in node.body:
            if isinstance(method, ast.FunctionDef) and method.name == "__init__":
                names = [arg.arg for arg in method.args.args[1:]]
        places.setdefault(node.name, set()).update(i for i, name in enumerate(names) if name == "code")
    values = []
    for node in nodes:
        match node:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                values += (value for i, value in enumerate(node.args) if i in places.get(name, ()))
            case ast.Assign(targets=[ast.Name(id="code" | "_CODE")]) | ast.keyword(arg="code"):
                values.append(node.value)
    branches = (b for v in values for b in ([v.body, v.orelse] if isinstance(v, ast.IfExp) else [v]))
    return {b.value for b in branches if isinstance(b, ast.Constant) and CODE.fullmatch(str(b.value))}


def test_every_code_is_explained():
    page = (ROOT / "docs/findings.md").read_text(encoding="utf-8")
    linked = set(re.findall(r"\]\((\w+\.md)", page))
    pages = page + "".join((ROOT / "docs" / name).read_text(encoding="utf-8") for name in linked)
    codes = codes_in(nodes_in("packager", "verify"))
    assert {"dll-missing", "lock-drift", "target-dropped", "provider-idle", "too-slow"} <= codes
    assert sorted(code for code in codes if f"`{code}`" not in pages) == []
    assert set(re.findall(r"^\| `([a-z-]+)` \| (?:error|warning|note)", page, re.MULTILINE)) <= codes
