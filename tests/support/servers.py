"""Real servers on loopback."""

import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

from geoload_service.server import create_listener, create_uvicorn_server

from tests.support.processes import wait_until


@contextmanager
def run_server(app, port=0):
    """Serve an ASGI app on a thread, and yield its base URL."""
    with create_listener("127.0.0.1", port, None) as listener:
        server = create_uvicorn_server(app)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def run_s3_server():
    """Run moto's S3 server in a subprocess, and yield its endpoint URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: _is_listening(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
