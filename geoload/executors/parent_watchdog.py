"""Termination of forked workers whose parent process was killed."""

import os
import threading


class ParentWatchdog:
    """Ends forked children when their parent exits. Create it in the parent, before the first fork.

    Only the parent keeps the write end of a pipe, so each child reads the end of file however the parent exits.
    """

    def __init__(self) -> None:
        self._read_descriptor, self._write_descriptor = os.pipe()

    def start_in_child(self) -> None:
        """Start the thread that ends this child with exit status 1. Call it once in each child."""
        os.close(self._write_descriptor)
        threading.Thread(target=self._exit_with_parent, daemon=True).start()

    def close(self) -> None:
        """Release the parent's descriptors, which ends any child that is still running."""
        os.close(self._read_descriptor)
        os.close(self._write_descriptor)

    def _exit_with_parent(self) -> None:
        os.read(self._read_descriptor, 1)
        os._exit(1)
