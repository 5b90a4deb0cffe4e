"""Rejection of FIFOs, devices and sockets, because opening or reading one may block forever."""

import os
import stat

from geoload.errors import SourceError
from geoload.utils.types import PathLike

_SPECIAL_FILE_TYPES = {
    stat.S_IFIFO: "FIFO",
    stat.S_IFCHR: "character device",
    stat.S_IFBLK: "block device",
    stat.S_IFSOCK: "socket",
}


def reject_special_file(path: PathLike) -> os.stat_result:
    """Raise `SourceError` if `path` is a FIFO, a device or a socket, and otherwise return its `os.stat` result.

    The `OSError` of a missing or inaccessible path is left to the caller.
    """
    status = os.stat(path)  # noqa: PTH116
    file_type = _SPECIAL_FILE_TYPES.get(stat.S_IFMT(status.st_mode))
    if file_type:
        raise SourceError(
            f"{path}: is a {file_type}, not a regular file. Replace it with one, or remove it.", path=path
        )
    return status
