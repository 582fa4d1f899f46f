"""A real MLflow server on the loopback address, and a relay to it that can misbehave."""

import contextlib
import http.client
import http.server
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.parse
from pathlib import Path

PACKAGES = Path(__file__).parents[2] / ".deps/trackers/site-packages"


def plain_environment(**variables):
    """Without the tester's own trackers and proxies, and with the tools' reports turned off."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MLFLOW_", "WANDB_")) and not name.lower().endswith("_proxy")
    }
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
    return kept | quiet | {"WANDB_ERROR_REPORTING": "false"} | variables


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def exchange(port, verb, path, body=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as server:
        server.request(verb, path, body, {"Content-Type": "application/json"})
        reply = server.getresponse()
        return reply.status, reply.read()


class Mlflow:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        command = [sys.executable, "-m", "mlflow", "server", "--workers=1", "--host=127.0.0.1"]
        command += ["--uvicorn-opts=--no-access-log"]
        command += [f"--port={self.port}", f"--backend-store-uri=sqlite:///{folder}/mlflow.db"]
        environment = plain_environment(
            PYTHONPATH=str(PACKAGES), HOME=str(folder), MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"
        )
        self.process = subprocess.Popen(
            command, cwd=folder, env=environment, start_new_session=True
        )

    def is_up(self):
        assert self.process.poll() is None
        with contextlib.suppress(ConnectionError):
            return exchange(self.port, "GET", "/health")[0] == 200
        return False

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def call(self, verb, path, body=None):
        status, reply = exchange(self.port, verb, f"/api/2.0/mlflow/{path}", body)
        assert status == 200, reply
        return json.loads(reply)

    def get(self, method, **query):
        return self.call("GET", f"{method}?{urllib.parse.urlencode(query)}")

    def post(self, method, **request):
        return self.call("POST", method, json.dumps(request))

    def runs(self, experiment):
        """With parameters and tags as dictionaries."""
        runs = []
        for run in self.post("runs/search", experiment_ids=[experiment]).get("runs", []):
            texts = {
                kind: {entry["key"]: entry["value"] for entry in run["data"].get(kind, [])}
                for kind in ("params", "tags")
            }
            last_steps = {point["key"]: point["step"] for point in run["data"].get("metrics", [])}
            runs.append(run["info"] | texts | {"last_steps": last_steps})
        return runs

    def history(self, run, name):
        points = self.get("metrics/get-history", run_id=run["run_id"], metric_key=name)["metrics"]
        return sorted(points, key=lambda point: point["step"])

    def curves(self, run):
        return {
            name: [(point["step"], point["value"]) for point in self.history(run, name)]
            for name in run["last_steps"]
        }


class LocalServer(http.server.ThreadingHTTPServer):
    """`answer(request, body)` gives a status, a body and headers, or None to hang up."""

    def __init__(self, answer, tls=None):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                reply = answer(self, self.rfile.read(int(self.headers["Content-Length"] or 0)))
                if reply is None:
                    return
                status, body, *headers = reply
                self.send_response(status)
                for name, value in [("Content-Length", len(body)), *headers]:
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_PUT = do_POST

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Relay(LocalServer):
    """Passes requests on through `fault(method, pass_on)`, and keeps their headers."""

    def __init__(self, mlflow, fault=lambda _, pass_on: pass_on(), tls=None):
        self.fault = fault
        self.headers = []

        def answer(request, body):
            self.headers.append(request.headers)
            path = request.path[request.path.index("/api/") :]
            method = path.removeprefix("/api/2.0/mlflow/").partition("?")[0]
            return self.fault(method, lambda: exchange(mlflow.port, request.command, path, body))

        super().__init__(answer, tls)
