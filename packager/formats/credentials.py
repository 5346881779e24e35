"""Tells from a file's name and its first bytes whether it holds a credential. No secret is ever returned."""

import re
from collections.abc import Iterator

from stringzilla import find

KEY_FILE = "is a private key"
EMBEDDED_KEY = "holds a private key"
SETTING = "holds a password or a token"

_KEY_HEADER = rb"-{4,5} ?BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY( BLOCK)? ?-{4,5}"
_PEM_START = re.compile(rb"\s*(-{4,5} ?BEGIN |Bag Attributes)")
_HEADER_LINE = re.compile(rb"(?m)^[ \t]*" + _KEY_HEADER)
# In source code and JSON, a key's lines are parted by escapes, quotes and operators too.
_LINE_BREAK = rb"""(?:\\{1,2}[rn]|[\s"'`+,\\]|\bb(?=["']))"""
_KEY_WITH_BODY = re.compile(
    _KEY_HEADER
    + (rb"(?:%b*+[\w-]++: [\w ,.-]++)*+" % _LINE_BREAK)
    + (rb"%b*+(?P<body>(?:[A-Za-z0-9+/]{16,}+%b*+)+)" % (_LINE_BREAK, _LINE_BREAK))
    + rb"""[A-Za-z0-9+/=\s"'`,\\]{0,80}?-{4,5} ?END"""
)
_SHORTEST_KEY = 64
_STRING_BLOCK = re.compile(rb'''(?s)(?P<after_colon>(?<!["']):\r?\n\s*+r?)?""".*?"""''')
_TEST_SUITE = re.compile(r"(?i)(^|[/_.-])((self|unit|py)?test(s|ing|data|certs|keys|suite)?|fixtures?)[/_.-]")
_OTHER_KEY_FILE = re.compile(
    rb"""(?sx) PuTTY-User-Key-File-\d | (\#[^\n]*\n)* AGE-SECRET-KEY-1
    | \x30 (\x82..|\x81.|[\x2e-\x7f]) (
        \x02\x01\x00 \x02(\x82..|\x81.|\x41)\x00              # PKCS #1
      | \x02\x01[\x00\x01] \x30.\x06.(\x2a\x86\x48|\x2b\x65)  # PKCS #8
      | \x30.\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x05         # The same, encrypted
      | \x02\x01\x01 \x04[\x20\x30\x42]                       # SEC 1
      | \x02\x01\x03 .*? \x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01[\x01\x02]  # PKCS #12 with a key
    )"""
)

# Each is found by a fixed start, since that search is many times faster than an expression.
_TOKENS = {
    b"pypi-Ag": ("a PyPI token", rb"pypi-Ag[\w-]{60,}"),
    b"ghp_": ("a GitHub token", rb"ghp_[A-Za-z0-9]{36}\b"),
    b"gho_": ("a GitHub token", rb"gho_[A-Za-z0-9]{36}\b"),
    b"ghs_": ("a GitHub token", rb"ghs_[A-Za-z0-9]{36}\b"),
    b"github_pat_": ("a GitHub token", rb"github_pat_\w{82}\b"),
    b"glpat-": ("a GitLab token", rb"glpat-[\w-]{20,}"),
    b"hf_": ("a Hugging Face token", rb"hf_(?=\w*[A-Z])[A-Za-z]{34}\b"),
    b"xoxb-": ("a Slack token", rb"xoxb-\d{10,}-\d{10,}-[A-Za-z0-9]{24,}"),
}
_FEWEST_CHARACTERS = 16
_MADE_UP = re.compile(rb"(?i)example|sample|dummy|fake|your|xxxx|abcdef|123456")

_SETTINGS_FILE = re.compile(
    r"""(?ix) (^|/) ( \.env(\.[\w.-]+)? | [\w.-]+\.env | \.[\w.-]*(rc|credentials) | _netrc
    | \.?(credentials|secrets?)(\.(ini|json|toml|ya?ml))? | pip\.(conf|ini) | kubeconfig
    | \.(git|aws|docker|kube)/config(\.json)? ) \Z"""
)
_TEMPLATE = re.compile(r"(?i)[./_-](example|sample|template|tmpl|tpl|dist|j2)s?([./_-]|\Z)")
_SECRET_SETTING = re.compile(
    rb"""(?imx) ^ (?![ \t]*[\#;]) [^\n]{0,500}? (
        (passw(or)?d|secret|token|(api|_)key|_pass|_pwd|_auth|"auth") ["']? [ \t]*[=:][ \t]* ["']?
      | (?<![\w-]) login [ \t]+\S+[ \t]+ password [ \t]+ | ^ [ \t]* password [ \t]+ (?![=:])
      | :// [^\s/:@]* : (?=[^\s/@]+@) | https?:// (?=[\w-]{20,}@)
    ) (?P<value>[^\s"'@,]{4,})"""
)
_URL_PASSWORD = re.compile(rb"(?m)^Requires-Dist:[^\n]*://[^\s/:@]*:(?P<value>[^\s/@]+)@")
_NO_SECRET = re.compile(
    rb"(?i)[$<{%\[(*./~]|(true|false|none|null|test\w*|change.?(me|this))\Z"
    rb"|.*(example|sample|dummy|your|xxxx|placeholder)"
)


def is_sample_key(path: str, credential: str | None) -> bool:
    """Test suites come with keys that guard nothing. A token or a password there may well be real."""
    return credential in (KEY_FILE, EMBEDDED_KEY) and bool(_TEST_SUITE.search(path))


def find_credential(path: str, start: bytes) -> str | None:
    """Words that complete `the file ...`. Compiled code is not searched: it tests itself on sample keys."""
    if _OTHER_KEY_FILE.match(start):
        return KEY_FILE
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):  # As Windows PowerShell writes text.
        start = start.decode("utf-16", "replace").encode()
    if b"\0" in start[:1024]:
        return None
    text = start.removeprefix(b"\xef\xbb\xbf")
    if find(text, b"PRIVATE KEY") >= 0:
        if _PEM_START.match(text) and _HEADER_LINE.search(text):
            return KEY_FILE
        code = _STRING_BLOCK.sub(_unless_docstring, text) if path.endswith(".py") else text
        if any(_is_real_key(key["body"]) for key in _KEY_WITH_BODY.finditer(code)):
            return EMBEDDED_KEY
    if _holds_secret_setting(path, text):
        return SETTING
    return next((f"holds {kind}" for kind in _tokens_in(text)), None)


def _unless_docstring(block: re.Match[bytes]) -> bytes:
    return b"" if block["after_colon"] else block[0]


def _is_real_key(body: bytes) -> bool:
    """Documentation shortens its keys, or fills them with one letter."""
    return len(body) >= _SHORTEST_KEY and len(set(body)) > _FEWEST_CHARACTERS


def _holds_secret_setting(path: str, text: bytes) -> bool:
    if path.endswith(".dist-info/METADATA"):
        settings = _URL_PASSWORD.finditer(text)
    elif _SETTINGS_FILE.search(path) and not _TEMPLATE.search(path):
        settings = _SECRET_SETTING.finditer(text)
    else:
        return False
    return any(not _NO_SECRET.match(setting["value"]) for setting in settings)


def _tokens_in(text: bytes) -> Iterator[str]:
    for mark, (kind, pattern) in _TOKENS.items():
        if find(text, mark) >= 0:
            for token in re.findall(pattern, text):
                if len(set(token)) > _FEWEST_CHARACTERS and not _MADE_UP.search(token):
                    yield kind
