"""Passes a process's standard error on line by line, except the warnings that XLA logs from one thread.

It runs as a process of its own, so that XLA's last words still get through when it aborts the other one.
The warnings go to standard output when `END` arrives. If it never does, they are passed on too.
"""

import os
import sys

END = b"\0hlotool: compiled\0\n"
_STDIN, _STDOUT, _STDERR = range(3)


def _is_warning(line: bytes, thread: bytes) -> bool:
    """XLA writes `W1230 01:18:54.703046 30690 fft_handler.cc:365] text`, in which 30690 is the thread."""
    words = line.split(None, 4)
    return len(words) > 3 and line[:1] == b"W" and words[0][1:].isdigit() and words[2] == thread


def _write(descriptor: int, text: bytes) -> None:
    while text:
        text = text[os.write(descriptor, text) :]


def relay(thread: bytes) -> None:
    held, has_ended, was_held = b"", False, False
    with open(_STDIN, "rb") as lines:
        for line in lines:
            if line.endswith(END):
                _write(_STDERR, line.removesuffix(END))
                _write(_STDOUT, held)
                os.close(_STDOUT)
                held, has_ended = b"", True  # a process that was started meanwhile may still write
            elif was_held := not has_ended and (_is_warning(line, thread) or (was_held and line[:1] in b" \t")):
                held += line
            else:
                _write(_STDERR, line)
    _write(_STDERR, held)


if __name__ == "__main__":
    relay(sys.argv[1].encode())
