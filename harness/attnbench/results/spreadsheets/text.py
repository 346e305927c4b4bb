"""From a file's bytes to its lines."""

import codecs
from pathlib import Path

from attnbench.errors import InputError

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_lines(path: Path) -> list[str]:
    """Without their ends. The last is empty if the file ends in a line break."""
    try:
        text = _decode(path.read_bytes())
    except OSError as error:
        raise InputError(f"{error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError("it starts as UTF-16, but does not go on so. Save it as UTF-8.") from None
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Joined files keep their byte-order marks, and a power cut can leave NULs.
    return text.replace("\ufeff", "").replace("\0", "").split("\n")


def _decode(data: bytes) -> str:
    if data.startswith(_WORKBOOKS):
        raise InputError("it is a workbook or an archive. Save the sheet as CSV.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    for encoding, high_bytes in (("utf-16-le", data[1:16:2]), ("utf-16-be", data[0:16:2])):
        if high_bytes and not any(high_bytes) and any(data[:16]):
            return data.decode(encoding)
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "".join(map(_decode_line, data.splitlines(keepends=True)))


def _decode_line(line: bytes) -> str:
    """Line by line, because only one of several joined files may have come from Windows."""
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", errors="replace")
