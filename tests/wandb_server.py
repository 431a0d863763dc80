"""A stand-in for the W&B service. It shows what the real client sends, not what W&B accepts."""

import gzip
import json
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server:
    def __init__(self):
        self.delay, self.port = 0.0, 0
        self.runs, self.uploads = defaultdict(dict), set()
        self._lines = defaultdict(dict)
        self.start()

    def start(self):
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if self.headers.get("Content-Encoding") == "gzip":
                    body = gzip.decompress(body)
                time.sleep(outer.delay)
                reply = json.dumps(outer._answer(self.command, self.path, body)).encode()
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(reply)))
                self.end_headers()
                self.wfile.write(reply)

            do_PUT = do_POST

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self._http.handle_error = lambda *_: None
        self.port = self._http.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._http.serve_forever, daemon=True).start()

    def stop(self):
        self._http.shutdown()
        self._http.server_close()

    def history(self, run_id):
        lines = self._lines[run_id, "wandb-history.jsonl"]
        return [json.loads(lines[offset]) for offset in sorted(lines)]

    def _answer(self, method, path, body):
        if method == "PUT":
            self.uploads.add(path.removeprefix("/upload/"))
            return {}
        request = json.loads(body)
        if path.endswith("/file_stream"):
            run_id = path.split("/")[-2]
            for name, chunk in request.get("files", {}).items():
                self._lines[run_id, name] |= dict(enumerate(chunk["content"], chunk["offset"]))
            if request.get("complete"):
                self.runs[run_id]["exit_code"] = request["exitcode"]
            return {}
        return {"data": self._graphql(request["query"], request.get("variables") or {})}

    def _graphql(self, query, given):
        if "upsertBucket" in query:
            self.runs[given["name"]] |= {k: v for k, v in given.items() if v is not None}
            project = {"id": "p", "name": "lab", "entity": {"id": "e", "name": "team"}}
            bucket = {"id": given["name"], "name": given["name"], "project": project}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if "createRunFiles" in query:
            base = f"{self.url}/upload/{given['run']}"
            files = [{"name": name, "uploadUrl": f"{base}/{name}"} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if "createArtifact(" in query:
            artifact = {"id": "a", "state": "COMMITTED", "artifactSequence": {}}
            return {"createArtifact": {"artifact": artifact}}
        if "viewer" in query:
            return {"viewer": {"id": "u", "entity": "team", "username": "user"}}
        return {"serverInfo": {"features": []}} if "serverInfo" in query else {}
