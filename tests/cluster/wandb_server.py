"""A stand-in for the W&B server. It shows what is sent, not what the real service does with it."""

import gzip
import json
import re
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote


@dataclass
class Run:
    fields: dict = field(default_factory=dict)
    lines: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    exit_code: int | None = None

    @property
    def config(self):
        return {name: entry["value"] for name, entry in json.loads(self.fields["config"]).items()}

    @property
    def history(self):
        """A row for each `_step`. A row that is sent again must be the same row."""
        rows = {}
        for _, row in sorted(self.lines.items()):
            assert rows.setdefault(row["_step"], row) == row
        return list(rows.values())


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received, self.uploads, self.artifacts, self.committed = [], {}, {}, []
        self.runs = defaultdict(Run)
        self.is_down = False
        self.sweep, self.trials = {}, []

    def handle_error(self, request, client_address):
        """A client that gives up is no error."""

    def stream(self, run, message):
        run.exit_code = message.get("exitcode", run.exit_code)
        files = message.get("files", {})
        if history := files.get("wandb-history.jsonl"):
            run.lines |= dict(enumerate(map(json.loads, history["content"]), history["offset"]))
        if summary := files.get("wandb-summary.json"):
            run.summary = json.loads(summary["content"][-1])
        return {}

    def answer(self, operation, given):
        project = {"id": "project", "name": given.get("project") or "giemsa", "entity": {"id": "lab", "name": "lab"}}
        match operation:
            case "UpsertBucket":
                run = self.runs[name := given["name"] or given["id"]]
                run.fields |= {key: value for key, value in given.items() if value is not None}
                bucket = {"id": name, "name": name, "project": project, "historyLineCount": len(run.lines)}
                return {"upsertBucket": {"bucket": bucket | {"sweepName": run.fields.get("sweep")}}}
            case "RunResumeStatus":
                return {"model": project | {"bucket": self._resumable(given["name"])}}
            case "CreateRunFiles":
                files = [{"name": name, "uploadUrl": self._upload(given["run"], name)} for name in given["files"]]
                return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
            case "CreateArtifact":
                self.artifacts[name := given["input"]["clientID"]] = given["input"]
                return {"createArtifact": {"artifact": {"id": name, "state": "PENDING", "artifactSequence": {}}}}
            case "CreateArtifactManifest" | "UpdateArtifactManifest":
                name = given.get("artifactID") or given["artifactManifestID"]
                file = {"id": name, "uploadUrl": self._upload(name, "manifest"), "uploadHeaders": []}
                return {operation[0].lower() + operation[1:]: {"artifactManifest": {"id": name, "file": file}}}
            case "CreateArtifactFiles":
                nodes = [
                    {
                        "uploadUrl": self._upload(file["artifactID"], file["name"]),
                        "artifact": {"id": file["artifactID"]},
                    }
                    for file in given["input"]["artifactFiles"]
                ]
                return {"createArtifactFiles": {"files": {"edges": [{"node": node} for node in nodes]}}}
            case "CommitArtifact":
                self.committed.append(given["artifactID"])
                return {"commitArtifact": {"artifact": {"id": given["artifactID"], "digest": ""}}}
            case "SweepWithRuns":
                return {"project": {"sweep": {"config": json.dumps(self.sweep), "runs": {"edges": []}}}}
            case "CreateAgent":
                return {"createAgent": {"agent": {"id": "agent"}}}
            case "Heartbeat":
                trials, self.trials = self.trials, []
                return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(trials)}}
        # The query for the server's features gets no proper answer, so the client asks again for each artifact.
        # In an outage that keeps its own timeout from starting.
        return {"viewer": {"id": "user", "entity": "lab", "username": "user", "flags": "{}", "teams": {"edges": []}}}

    def _resumable(self, name):
        if (run := self.runs.get(name)) is None:
            return None
        return {
            "id": name,
            "name": name,
            "config": run.fields["config"],
            "wandbConfig": '{"t": {}}',
            "summaryMetrics": json.dumps(run.summary),
            "historyTail": json.dumps([json.dumps(row) for row in run.history[-1:]]),
            "eventsTail": "[]",
            "historyLineCount": len(run.lines),
            "eventsLineCount": 0,
            "logLineCount": 0,
        }

    def _upload(self, owner, name):
        return f"{self.url}/{owner}/{quote(name)}"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server = self._read(), self.server
        if server.is_down:
            self._reply({}, 503)
        elif self.command == "PUT":
            server.uploads[unquote(self.path[1:])] = body
            self._reply({})
        elif self.path.endswith("/file_stream"):
            self._reply(server.stream(server.runs[self.path.split("/")[-2]], json.loads(body)))
        elif self.path.endswith("/graphql"):
            request = json.loads(body)
            operation = re.search(r"(?:query|mutation)\s*(\w*)", request["query"])[1]
            self._reply({"data": server.answer(operation, request.get("variables") or {})})
        else:
            self._reply({}, 404)

    def do_PUT(self):
        self.do_POST()

    def log_message(self, *arguments):
        pass

    def _read(self):
        body = b""
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        self.server.received.append(f"{self.path}\n{self.headers}".encode() + body)
        return body

    def _reply(self, content, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())
