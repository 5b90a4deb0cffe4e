"""A way to run `geoload serve` from a script."""

import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def run_service(*arguments: object) -> Iterator[str]:
    """Run `geoload serve ARGUMENTS` on a free loopback port, and yield the URL of the first dataset."""
    command = [sys.executable, "-m", "geoload", "serve", "--quiet", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            first_line = server.stdout.readline()
            if not first_line:
                raise SystemExit("The service did not start.")
            yield first_line.split()[-1]
        finally:
            server.terminate()


def find_free_port() -> int:
    """Return a loopback port that is not in use, for a server that cannot choose and report one."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
