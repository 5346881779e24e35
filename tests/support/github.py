"""The releases part of GitHub's REST API, as its documentation describes it, for a loopback server."""

import hashlib
import json
import re
from itertools import count
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "ghp_secret123"


class FakeGitHub:
    def __init__(self):
        self.url = self.upload_host = self.download_host = None
        self.releases, self.assets, self.log, self.faults = {}, {}, [], []
        self.gives_digests, self.page_size, self.most_listed = True, 2, 1000
        self.assets_when_made_public = None
        self.latest, self.is_immutable, self.tags, self.workflow_commits = None, False, set(), set()
        self._ids = count(1)

    def add_release(self, tag, **fields):
        number = next(self._ids)
        usual = {"draft": False, "prerelease": False, "name": None, "body": None, "target_commitish": "main"}
        self.releases[number] = {"id": number, "tag_name": tag, **usual, **fields}
        return self.releases[number]

    def add_asset(self, release, name, data, state="uploaded", label=None):
        number = next(self._ids)
        self.assets[number] = {
            "id": number,
            "release": release,
            "name": name,
            "label": label,
            "state": state,
            "data": data,
        }
        return self.assets[number]

    def files(self):
        return {asset["name"]: asset["data"] for asset in self.assets.values()}

    def fail(self, call, how, times=1):
        """Answer the next calls that match with `how(request, answer_properly)`."""
        self.faults += [(call, how)] * times

    def __call__(self, request):
        request.body = request.rfile.read(int(request.headers["Content-Length"] or 0))
        call = f"{request.command} {request.path}"
        self.log.append(call)
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return request.reply(401, f"Bad credentials {request.headers['Authorization']}".encode())
        for fault in self.faults:
            if re.search(fault[0], call):
                self.faults.remove(fault)
                return fault[1](request, lambda: self._answer(request))
        return self.send(request, *self._answer(request))

    def send(self, request, status, value=None, headers=None):
        body = value if isinstance(value, bytes) else b"" if value is None else json.dumps(value).encode()
        request.reply(status, body, headers)

    def _answer(self, request):
        url = urlsplit(request.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        route = url.path.removeprefix("/repos/o/r/releases")
        number = int(found[0]) if (found := re.search(r"\d+", route)) else None
        fields = json.loads(request.body) if request.headers["Content-Type"] == "application/json" else {}
        release = self.releases.get(number, {}) if route[1:2].isdigit() else {}
        if "/tags/" in route:
            return self._by_tag(route, unquote(route.rpartition("/")[2]))
        if fields and {**release, **fields}.get("target_commitish") in self.workflow_commits:
            return 403, {"message": "Resource not accessible by integration"}
        match request.command, re.sub(r"\d+", "N", route):
            case "GET", "":
                return self._page(
                    url.path, query, [self._release(r) for r in reversed(self.releases.values())]
                )
            case "POST", "":
                return 201, self._release(self.add_release(fields["tag_name"], **fields))
            case "PATCH", "/N":
                return self._update(release, fields)
            case "GET", "/N/assets":
                assets = [self._asset(a) for a in self.assets.values() if a["release"] == number]
                return self._page(url.path, query, assets)
            case "POST", "/N/assets":
                return self._upload(number, query, request.body)
            case "DELETE", "/assets/N":
                del self.assets[number]
                return (204,)
            case "GET", "/assets/N" if not self.download_host:
                return 200, self.assets[number]["data"]
            case "GET", "/assets/N":
                return 302, None, {"Location": f"{self.download_host}/{number}"}
        return 404, {"message": "Not Found"}

    def _by_tag(self, route, tag):
        public = {one["tag_name"]: one for one in self.releases.values() if not one["draft"]}
        if "/git/matching-refs/" in route:
            return 200, [{"ref": f"refs/tags/{name}"} for name in sorted({*public, *self.tags})]
        if "/git/ref/" in route:
            return (200, {"ref": route}) if tag in self.tags else (404, {})
        return (200, self._release(public[tag])) if tag in public else (404, {})

    def tagged(self, tag):
        (release,) = [release for release in self.releases.values() if release["tag_name"] == tag]
        return release

    def _update(self, release, fields):
        self.assets_when_made_public = self.files()
        asked = fields.pop("make_latest", None)
        release |= fields
        may_be_latest = not (release["draft"] or release["prerelease"])
        if asked == "true" and not may_be_latest:
            return 422, {"message": "Latest release cannot be draft or prerelease."}
        if may_be_latest and asked != "false":
            self.latest = release["tag_name"]
        elif self.latest == release["tag_name"]:
            self.latest = None
        release["immutable"] = self.is_immutable and not release["draft"]
        return 200, self._release(release)

    def _upload(self, release, query, data):
        if self.releases[release].get("immutable"):
            return 422, {"message": "Cannot upload assets to an immutable release."}
        name = re.sub(r"[^\w.-]", ".", query["name"])
        if any(asset["name"] == name and asset["release"] == release for asset in self.assets.values()):
            return 422, {"errors": [{"code": "already_exists"}]}
        return 201, self._asset(self.add_asset(release, name, data, label=query.get("label")))

    def _page(self, path, query, items):
        page, size = int(query.get("page", 1)), self.page_size
        if (page - 1) * size >= self.most_listed:
            return 422, {"message": f"Only the first {self.most_listed} results are available."}
        more = {"Link": f'<{self.url}{path}?page={page + 1}>; rel="next"'} if len(items) > page * size else {}
        return 200, items[(page - 1) * size : page * size], more

    def _release(self, release):
        upload = f"{self.upload_host or self.url}/repos/o/r/releases/{release['id']}/assets{{?name,label}}"
        assets = [self._asset(asset) for asset in self.assets.values() if asset["release"] == release["id"]]
        return {
            **release,
            "assets": assets,
            "upload_url": upload,
            "html_url": f"{self.url}/o/r/releases/{release['id']}",
        }

    def _asset(self, asset):
        digest = f"sha256:{hashlib.sha256(asset['data']).hexdigest()}" if self.gives_digests else None
        return {key: asset[key] for key in ("id", "name", "label", "state")} | {
            "size": len(asset["data"]),
            "digest": digest,
        }
