"""Runs that log to a real MLflow server, also through outages, kills and changes of recipe."""

import base64
import json
import shutil
import signal
import socket
import ssl
import subprocess
import time
import uuid

import pytest
from test_live import PROGRAM, ROOT
from tracking_servers import Mlflow, Relay, plain_environment, wait_until

FIXTURES = ROOT / "tests/fixtures"
ROWS = FIXTURES / "rows.jsonl"
RECIPE = ["--model", FIXTURES / "tied", "--data", ROWS, "--global-batch=2"]
EVALUATED = ["--eval-data", ROWS, "--eval-every=2"]
INCOMPLETE = "lacks part of this run"


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    server = Mlflow(tmp_path_factory.mktemp("mlflow"))
    try:
        wait_until(server.is_up)
        yield server
    finally:
        server.close()


class Trial:
    """A run's folder, and an experiment of its own."""

    def __init__(self, mlflow, out):
        self.mlflow, self.out = mlflow, out
        self.experiment = mlflow.post("experiments/create", name=uuid.uuid4().hex)["experiment_id"]
        self.variables = {"MLFLOW_EXPERIMENT_ID": self.experiment}
        self.recipe = RECIPE
        self.reach(mlflow.url)

    def reach(self, url):
        self.variables["MLFLOW_TRACKING_URI"] = url

    def start(self, *options, ranks=1, stdout=subprocess.PIPE):
        launcher = ["mpirun", "-n", ranks] if ranks > 1 else []
        command = [*launcher, PROGRAM, "train", *self.recipe, "--out", self.out, *options]
        return subprocess.Popen(
            list(map(str, command)),
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            env=plain_environment(**self.variables),
        )

    def train(self, *options, ranks=1, code=0):
        """Returns the job's messages."""
        with self.start(*options, ranks=ranks) as job:
            try:
                printed, messages = job.communicate(timeout=300)
            finally:
                job.kill()
        assert job.returncode == code, messages
        return messages + printed

    def deliver(self, *options, **how):
        """On a busy machine, the moment that a job gives the server may not be enough."""
        messages = ""
        for _ in range(5):
            messages += (last := self.train(*options, **how))
            if INCOMPLETE not in last:
                return messages
        raise AssertionError(messages)

    def runs(self):
        return self.mlflow.runs(self.experiment)

    def lines(self, log="metrics.jsonl"):
        path = self.out / log
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []

    def logged_curves(self):
        curves = {}

        def add(name, value, step):
            if isinstance(value, dict):
                for inner, part in value.items():
                    add(f"{name}/{inner}", part, step)
            elif isinstance(value, int | float):
                curves.setdefault(name, []).append((step, value))

        for line in self.lines():
            step = line.pop("step")
            for name, value in line.items():
                add(name if isinstance(value, dict) else f"train/{name}", value, step)
        for line in self.lines("eval.jsonl"):
            step = line.pop("step")
            add("eval", line, step)
        return curves

    def only_run(self, status="FINISHED"):
        """It must have each logged number exactly once."""
        [run] = self.runs()
        assert run["status"] == status
        assert self.mlflow.curves(run) == self.logged_curves()
        return run


@pytest.fixture
def trial(mlflow, tmp_path):
    return Trial(mlflow, tmp_path / "run")


def test_one_run_across_jobs_and_layouts_with_the_bits_of_an_untracked_one(trial, mlflow, tmp_path):
    name = "Ann's runs & more: 100% é"
    trial.variables = {"MLFLOW_EXPERIMENT_NAME": name, "MLFLOW_TRACKING_URI": "file:mlruns"}
    options = [*EVALUATED, "--steps=50", "--lr=0.003", "--mlflow", mlflow.url + "/"]
    messages = trial.deliver(*options, "--stop-after=3")
    found = mlflow.get("experiments/get-by-name", experiment_name=name)["experiment"]
    trial.experiment = found["experiment_id"]
    assert (
        f"/#/experiments/{trial.experiment}/runs/{trial.only_run('KILLED')['run_id']}" in messages
    )

    trial.deliver(*options, "--zero=3", ranks=2)
    run = trial.only_run()
    recipe = json.loads((trial.out / "identity.json").read_text())["recipe"]
    assert run["params"].keys() == recipe.keys()
    assert [run["params"][name] for name in ("lr", "steps")] == ["0.003", "50"]
    assert run["run_name"] == "run"
    assert run["tags"]["lockstep.digest"] == trial.lines()[-1]["digest"]
    times = [point["timestamp"] for point in mlflow.history(run, "train/loss")]
    assert run["start_time"] <= times[0] < times[-1] == run["end_time"]

    plain = Trial(mlflow, tmp_path / "plain")
    plain.train("--steps=50", "--lr=0.003", "--mlflow=off")
    assert [line["digest"] for line in plain.lines()] == [line["digest"] for line in trial.lines()]
    assert plain.runs() == []


def test_a_running_job_outlasts_an_outage_and_a_signal_ends_its_run(trial, mlflow):
    with Relay(mlflow, lambda *_: (503, b"<h1>down</h1>")) as relay:
        trial.reach(relay.url)
        trial.recipe = [*RECIPE[:-1], "--global-batch=23", "--steps=5000"]
        with trial.start(stdout=subprocess.DEVNULL) as job:
            try:
                assert "503" in next(line for line in job.stderr if "cannot log to MLflow" in line)
                relay.fault = lambda _, pass_on: pass_on()
                next(line for line in job.stderr if "MLflow has the steps" in line)
                assert [run["status"] for run in trial.runs()] == ["RUNNING"]
                job.send_signal(signal.SIGTERM)
                messages = job.communicate()[1]
            finally:
                job.kill()
        assert job.returncode == 75
        if INCOMPLETE in messages:
            trial.deliver(f"--stop-after={len(trial.lines())}")
    trial.only_run("KILLED")


def test_a_silent_server_holds_up_nothing_and_gets_the_finished_run_later(trial, mlflow):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        trial.reach(f"http://127.0.0.1:{silent.getsockname()[1]}")
        messages = trial.train(*EVALUATED, "--steps=4", ranks=2)
    # A job that had waited for the request's own time limit would report that.
    assert "it did not answer in time. The same command sends the rest" in messages
    assert INCOMPLETE in trial.train(*EVALUATED, "--steps=4")

    def slowly(method, pass_on):
        time.sleep(6 if method == "runs/create" else 0)
        return pass_on()

    with Relay(mlflow, slowly) as relay:
        trial.reach(relay.url)
        messages = trial.train(*EVALUATED, "--steps=4", "--hang-timeout=5s", ranks=2)
    assert "MLflow has the steps up to 4" in messages
    trial.only_run()


def test_lost_replies_and_late_requests_leave_one_run_and_no_point_twice(trial, mlflow):
    trial.train("--steps=60", "--mlflow=off")
    late = []

    def fault(method, pass_on):
        """Delays one creation, and loses the replies to the next and to the first points."""
        if method == "runs/create" and not late:
            return late.append(pass_on)
        had_points = any(run["last_steps"] for run in trial.runs())
        reply = pass_on()
        has_points = any(run["last_steps"] for run in trial.runs())
        return None if method == "runs/create" or has_points > had_points else reply

    with Relay(mlflow, fault) as relay:
        trial.reach(relay.url)
        for _ in range(3):
            assert INCOMPLETE in trial.train("--steps=60")
        [run] = trial.runs()
        assert 0 < run["last_steps"]["train/loss"] < 60
        late[0]()
        assert len(trial.runs()) == 2
        (trial.out / "mlflow.json").unlink()
        trial.train("--steps=60")
    assert trial.only_run()["run_id"] == run["run_id"]


def test_steps_that_are_taken_again_are_there_once_and_another_recipe_gets_a_new_run(trial, mlflow):
    def lose_last_checkpoint():
        shutil.rmtree(max((trial.out / "checkpoints").iterdir()))

    options = ["--save-every=2", "--allow-recipe-change"]
    trial.deliver(*options, "--steps=20", "--stop-after=4")
    first_seconds = trial.logged_curves()["train/seconds"]
    lose_last_checkpoint()
    trial.deliver(*options, "--steps=20", "--stop-after=6")
    [run] = trial.runs()
    curves = mlflow.curves(run)
    assert curves["train/loss"] == trial.logged_curves()["train/loss"]
    assert curves["train/seconds"] == first_seconds + trial.logged_curves()["train/seconds"][4:]
    assert any("after 2 again. Up to step 4," in text for text in run["tags"].values())

    trial.deliver(*options, "--steps=30", "--stop-after=8")
    [run] = trial.runs()
    steps = {name: value for name, value in run["params"].items() if name.startswith("steps")}
    assert list(steps.values()) == ["20", "30"]

    lose_last_checkpoint()
    assert "a new run replaces" in trial.deliver(*options, "--steps=9", "--lr=0.01")
    old, new = sorted(trial.runs(), key=lambda each: each["run_id"] != run["run_id"])
    assert (old["run_name"], old["status"]) == ("run (replaced)", "KILLED")
    assert (new["params"]["lr"], new["status"]) == ("0.01", "FINISHED")
    assert mlflow.curves(new) == trial.logged_curves()


def test_a_folder_keeps_its_run_when_it_moves_but_not_when_copied_or_deleted(trial, mlflow):
    trial.deliver("--steps=2")
    [run] = trial.runs()
    trial.out = trial.out.rename(trial.out.with_name("moved"))
    trial.train("--steps=2")
    assert len(trial.runs()) == 1

    mlflow.post("runs/delete", run_id=run["run_id"])
    assert "is deleted; restore it, or remove" in trial.train("--steps=2")
    assert trial.runs() == []
    trial.out = shutil.copytree(trial.out, trial.out.with_name("copy"))
    trial.train("--steps=2")
    assert trial.only_run()["run_name"] == "copy"

    mlflow.post("experiments/delete", experiment_id=trial.experiment)
    (trial.out / "mlflow.json").unlink()
    assert "must be in the 'active' state" in trial.train("--steps=2")


def test_a_diverged_run_has_failed(trial):
    trial.deliver("--steps=20", "--lr=1e30", "--clip-norm=0", code=3)
    [run] = trial.runs()
    assert run["status"] == "FAILED"


def test_odd_names_long_values_and_nulls_all_arrive(trial, mlflow, tmp_path):
    names = ["a+b", "a&b", "é", "..x", *(f"{number}{'x' * 240}" for number in range(22))]
    files = [shutil.copy(ROWS, tmp_path / f"{name}.jsonl") for name in names]
    options = ["--steps=2", "--precision=fp16", "--loss-scale=1e18", "--eval-data", *files]
    trial.deliver(*options)
    [run] = trial.runs()
    assert trial.lines()[0]["grad_norm"] is None
    assert sorted(mlflow.curves(run).values()) == sorted(trial.logged_curves().values())
    assert (
        sum(name.startswith("eval/files/") and "/loss" in name for name in run["last_steps"]) >= 4
    )
    assert run["params"]["eval-data"].endswith("...")


def test_credentials_reach_the_server_and_nothing_else(trial, mlflow, tmp_path):
    secret = "s3cret-9f2c"
    basic = "Basic " + base64.b64encode(f"ann:{secret}@/".encode()).decode()
    judge = f"""env > {tmp_path}/judge.txt; while read -r _; do echo '{{"reward": 1}}'; done"""
    prompts = tmp_path / "prompts.jsonl"
    prompts.write_text('{"prompt_ids": [1, 2, 3]}\n' * 4)
    trial.recipe = ["--model", FIXTURES / "tied", "--data", prompts, "--task=grpo", "--steps=9"]
    trial.recipe += ["--max-new-tokens=2", "--reward-command", "sh", "-c", judge]
    messages = ""
    with Relay(mlflow) as relay:
        with_password = relay.url.replace("//", f"//ann:{secret}%40%2F@")
        account = {"MLFLOW_TRACKING_USERNAME": "ann", "MLFLOW_TRACKING_PASSWORD": f"{secret}@/"}
        cases = [
            (relay.url, {"MLFLOW_TRACKING_TOKEN": secret + "\r"}, f"Bearer {secret}"),
            (relay.url, account, basic),
            (with_password, {"MLFLOW_TRACKING_PASSWORD": f"other-{secret}"}, basic),
        ]
        for step, (url, variables, header) in enumerate(cases, 1):
            relay.headers.clear()
            trial.variables |= variables
            trial.reach(url)
            messages += trial.deliver(f"--stop-after={step}")
            assert {sent["Authorization"] for sent in relay.headers} == {header}

        with Relay(mlflow) as elsewhere:
            relay.fault = lambda *_: (307, b"", ("Location", elsewhere.url + "/api/"))
            messages += trial.train("--stop-after=4", "--mlflow", with_password)
            assert "a redirect, which is not followed" in messages
            assert elsewhere.headers == []
        echo = json.dumps({"error_code": "PERMISSION_DENIED", "message": f"not {secret}@/"})
        relay.fault = lambda *_: (403, echo.encode())
        messages += trial.train("--stop-after=4")

    assert "PATH=" in (tmp_path / "judge.txt").read_text()
    texts = [messages.encode(), json.dumps(trial.runs()).encode()]
    texts += [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(word.encode() in text for word in (secret, basic[6:]) for text in texts)


@pytest.mark.parametrize(
    "address", ["sqlite:///s3cret.db", "http://ann:s3cret/x@127.0.0.1", "http://127.0.0.1?s3cret"]
)
def test_a_bad_address_is_an_error_in_the_option_and_a_warning_in_the_variable(trial, address):
    refusal = trial.train("--steps=1", "--mlflow", address, code=2)
    assert "--mlflow: expected" in refusal
    assert not trial.out.exists()
    trial.reach(address)
    warning = trial.train("--steps=1")
    assert "this job is not tracked: MLFLOW_TRACKING_URI: expected" in warning
    assert "s3cret" not in refusal + warning


def test_certificates_and_proxies(trial, mlflow, tmp_path):
    pem = tmp_path / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"]
    command += ["-keyout", "-", "-out", "-"]
    pem.write_bytes(subprocess.check_output([*command, "-addext", "subjectAltName=IP:127.0.0.1"]))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem)
    tls.load_cert_chain(pem)
    tls.verify_mode = ssl.CERT_REQUIRED

    def arrives(**variables):
        usual = trial.variables
        trial.variables = usual | {name: str(value) for name, value in variables.items()}
        messages = trial.train("--steps=1")
        trial.variables = usual
        return INCOMPLETE not in messages

    trial.train("--steps=1", "--mlflow=off")
    with Relay(mlflow, tls=tls) as relay:
        trial.reach(relay.url)
        assert not arrives(MLFLOW_TRACKING_SERVER_CERT_PATH=pem)
        trial.variables["MLFLOW_TRACKING_CLIENT_CERT_PATH"] = str(pem)
        assert not arrives()
        assert arrives(MLFLOW_TRACKING_SERVER_CERT_PATH=pem)
        assert arrives(MLFLOW_TRACKING_INSECURE_TLS="True")
    with Relay(mlflow) as proxy:
        trial.reach(mlflow.url)
        assert arrives(http_proxy=proxy.url, no_proxy="127.0.0.1")
        assert proxy.headers == []
        assert arrives(http_proxy=proxy.url, MLFLOW_WORKSPACE="team")
        assert {sent["X-MLFLOW-WORKSPACE"] for sent in proxy.headers} == {"team"}
    trial.only_run()
