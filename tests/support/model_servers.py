"""Real Ollama and llama-server on loopback, with a tiny chat model.

The model exercises the protocols; its answers mean little. `make tools` prepares it by running
this module. Each server has one thread: several spin as they wait for each other, which makes them
many times slower when other tests have the cores.
"""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from testbed.programs import TOOLS, program

HUB_REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = "smol"
CONTEXT_TOKENS = 1024

_MODELS = TOOLS / "models"
_GGUF = _MODELS / f"{MODEL}.gguf"
_START_S = 60


def gguf():
    """The model as a GGUF file."""
    if not _GGUF.is_file():
        raise FileNotFoundError(f"{_GGUF} is missing. Run `make tools`.")
    return _GGUF


@contextmanager
def llama_server():
    """Run llama-server, and yield the `base_url` for the provider `openai`."""
    port = _free_port()
    command = [program("llama-server"), "--model", gguf(), "--port", str(port)]
    command += ["--parallel", "2", "--ctx-size", str(2 * CONTEXT_TOKENS), "--threads", "1"]
    with _serving(command, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


@contextmanager
def ollama():
    """Run Ollama with the model `MODEL`, and yield its `base_url`."""
    gguf()
    with _ollama() as environment:
        yield environment["OLLAMA_HOST"]


def prepare():
    """Have Ollama convert the hub's weights. What it stores is a GGUF file that llama.cpp reads."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import snapshot_download

    print(f"Converting {HUB_REPO}", flush=True)
    with tempfile.TemporaryDirectory() as folder, _ollama() as environment:

        def call(*arguments):
            command = [program("ollama"), *arguments]
            done = subprocess.run(command, env=environment, cwd=folder, capture_output=True)
            assert done.returncode == 0, done.stderr.decode()
            return done.stdout.decode()

        wanted = ["config.json", "tokenizer*.json", "special_tokens_map.json", "*.safetensors"]
        snapshot_download(HUB_REPO, allow_patterns=wanted, local_dir=folder)
        Path(folder, "Modelfile").write_text("FROM .\nPARAMETER num_thread 1\n")
        call("create", MODEL, "--quantize", "q8_0")
        lines = call("show", MODEL, "--modelfile").splitlines()
        blob = next(line.removeprefix("FROM ") for line in lines if line.startswith("FROM "))
        shutil.copyfile(blob, _GGUF)


@contextmanager
def _ollama():
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {
            "HOME": home,  # keeps clear of the developer's own Ollama settings
            "OLLAMA_HOST": f"http://127.0.0.1:{_free_port()}",
            "OLLAMA_MODELS": str(_MODELS / "ollama"),
            "OLLAMA_CONTEXT_LENGTH": str(CONTEXT_TOKENS),
            "OLLAMA_NO_CLOUD": "1",
        }
        health_url = f"{environment['OLLAMA_HOST']}/api/version"
        with _serving([program("ollama"), "serve"], health_url, environment):
            yield environment


@contextmanager
def _serving(command, health_url, environment=None):
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + _START_S
            while not _healthy(health_url):
                starting = server.poll() is None and time.monotonic() < deadline
                assert starting, f"{command[0]} did not start:\n{Path(log.name).read_text()}"
                time.sleep(0.05)
            yield
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(10)
            server.kill()


def _healthy(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


if __name__ == "__main__":
    prepare()
