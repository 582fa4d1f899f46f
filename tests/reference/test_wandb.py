"""The client of Weights & Biases imports a run's event files, into a stand-in for its service."""

import gzip
import json
import subprocess
import sys

from test_live import lockstep
from test_tensorboard import RECIPE, logged_scalars
from tracking_servers import PACKAGES, LocalServer, plain_environment


def test_sync_uploads_every_step_of_all_jobs(tmp_path):
    run = tmp_path / "run"
    for step in (3, 6):
        lockstep(1, "train", *RECIPE, "--out", run, f"--stop-after={step}")
    rows, files = [], {}

    def answer(request, body):
        if request.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        if request.command == "PUT":
            files[request.path] = body
            return 200, b""
        if request.path.endswith("/file_stream"):
            history = json.loads(body).get("files", {}).get("wandb-history.jsonl", {})
            rows.extend(map(json.loads, history.get("content", [])))
            return 200, b"{}"
        project = {"id": "1", "name": "trial", "entity": {"id": "1", "name": "team"}}
        bucket = {"id": "1", "name": "run", "displayName": "run", "project": project}
        data = {
            "viewer": {"id": "1", "entity": "team"},
            "upsertBucket": {"bucket": bucket, "inserted": True},
        }
        names = (json.loads(body).get("variables") or {}).get("files", [])
        places = [{"name": name, "uploadUrl": f"{service.url}/{name}"} for name in names]
        data["createRunFiles"] = {"runID": "1", "uploadHeaders": [], "files": places}
        return 200, json.dumps({"data": data}).encode()

    with LocalServer(answer) as service:
        environment = plain_environment(
            PYTHONPATH=str(PACKAGES),
            HOME=str(tmp_path),
            TMPDIR=str(tmp_path),
            WANDB_BASE_URL=service.url,
            WANDB_API_KEY="0" * 40,
        )
        command = [sys.executable, "-m", "wandb", "sync", "--legacy", "--project=trial"]
        subprocess.run(
            [*command, run / "tensorboard"], cwd=tmp_path, env=environment, timeout=300, check=True
        )
    uploaded = {}
    for row in rows:
        step = row.pop("tensorboard/global_step")
        for name in filter(lambda name: name.startswith("tensorboard/"), row):
            uploaded.setdefault(name.removeprefix("tensorboard/"), []).append((step, row[name]))
    assert uploaded == logged_scalars(run)
    for path in (run / "tensorboard").iterdir():
        assert files[f"/tensorboard/{path.name}"] == path.read_bytes()
