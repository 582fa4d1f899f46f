"""Converts an export with llama.cpp's own script, and asks its server, with no other settings."""

import contextlib
import http.client
import json
import runpy
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

FOLDER = Path(__file__).parents[2] / ".deps/llama-cpp"


def convert(export):
    """In this process, which spares each conversion the import of PyTorch."""
    script = str(FOLDER / "bin/convert_hf_to_gguf.py")
    file = export.with_suffix(".gguf")
    arguments = [script, str(export), "--outtype", "f32", "--outfile", str(file)]
    with (
        mock.patch.object(sys, "argv", arguments),
        mock.patch.object(sys, "path", [*sys.path, str(FOLDER / "site-packages")]),
    ):
        runpy.run_path(script, run_name="__main__")
    return file


class Server:
    def __init__(self, address):
        self.address = address

    def request(self, path, body=None):
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(300)
            connection.sock.connect(self.address)
            connection.request("POST" if body else "GET", path, body and json.dumps(body))
            return json.load(connection.getresponse())

    def is_ready(self):
        with contextlib.suppress(OSError):
            return self.request("/health").get("status") == "ok"
        return False

    def answer(self, messages, most_new_tokens):
        """The greedy answer. Its ids include the token at which it stopped."""
        settings = {"temperature": 0, "max_tokens": most_new_tokens}
        settings["return_tokens"] = True
        reply = self.request("/v1/chat/completions", {"messages": messages, **settings})
        assert "error" not in reply, reply
        prompt = self.request("/apply-template", {"messages": messages})["prompt"]
        prompt_ids = self.request("/tokenize", {"content": prompt, "add_special": True})["tokens"]
        assert len(prompt_ids) == reply["usage"]["prompt_tokens"]
        return {
            "prompt_ids": prompt_ids,
            "answer": reply["choices"][0]["message"]["content"],
            "answer_ids": reply["__verbose"]["tokens"],
            "complete": reply["choices"][0]["finish_reason"] == "stop",
        }


@contextlib.contextmanager
def serving(file):
    log = file.with_suffix(".log")
    # The path of a socket must be short.
    with tempfile.TemporaryDirectory() as folder, log.open("w") as output:
        server = Server(f"{folder}/llama.sock")
        command = [FOLDER / "bin/llama-server", "--model", file, "--host", server.address]
        command += [
            "--offline",
            "--verbose",
            "--threads",
            "1",
            "--ctx-size",
            "256",
            "--parallel",
            "1",
        ]
        with subprocess.Popen(command, stdout=output, stderr=output) as process:
            try:
                deadline = time.monotonic() + 300
                while not server.is_ready():
                    assert process.poll() is None, log.read_text(errors="replace")[-2000:]
                    assert time.monotonic() < deadline
                    time.sleep(0.05)
                yield server
            finally:
                process.kill()
