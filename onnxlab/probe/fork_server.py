"""A probe that never loads a model, and makes other probes by forking, to spare them the imports.

A fork is made as like a fresh process as can be: it gets pages of its own and new addresses, so
that its speed, its load time and its memory are those that a fresh one would have. Linux only.
"""

from __future__ import annotations

import array
import ctypes
import json
import mmap
import os
import random
import re
import socket
import struct
import traceback
from pathlib import Path
from typing import Any, Iterator, NoReturn

from . import commands, this_process

_POPULATE_READ, _POPULATE_WRITE = 22, 23
"""Advice to madvise, from Linux 5.14 on: fault the pages in as a read or a write would."""
_PRESENT, _FROM_FILE = 0x80, 0x20
"""Flags in the highest byte of a page's entry in /proc/self/pagemap."""
_LANDLOCK_RESTRICT_SELF = 446
_SECCOMP_SET_MODE_FILTER, _SECCOMP_ALLOW_SPECULATION = 1, 4
_BYTES_PER_INSTRUCTION = 8
_LONGEST_SETUP = 2**16
_SMALL_BLOCKS = 600
"""Of 16 to 4,096 bytes, these take about 0.4 MiB: several times the holes in a server's heap."""
_libc = ctypes.CDLL(None, use_errno=True)
_libc.malloc.restype = ctypes.c_void_p


def _checked(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _resident_pages() -> Iterator[tuple[int, int, int]]:
    """Yield the address and length of each stretch of resident pages, and how to fault it in."""
    with Path("/proc/self/pagemap").open("rb", buffering=0) as pagemap:
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            addresses, rights = line.split()[:2]
            if b"r" not in rights or b"[v" in line:  # The latter are the kernel's own pages.
                continue
            first, end = (int(each, 16) // mmap.PAGESIZE for each in addresses.split(b"-"))
            entries = array.array("Q", os.pread(pagemap.fileno(), 8 * (end - first), 8 * first))
            flags = bytes(entry >> 56 & (_PRESENT | _FROM_FILE) for entry in entries)
            for alike in re.finditer(rb"\x80+|\xa0+", flags):
                own = b"w" in rights and not alike[0][0] & _FROM_FILE
                start, length = (first + alike.start()), len(alike[0])
                advice = _POPULATE_WRITE if own else _POPULATE_READ
                yield start * mmap.PAGESIZE, length * mmap.PAGESIZE, advice


def _populate(address: int, length: int, advice: int) -> int:
    return int(_libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(length), advice))


def _make_new_holes(chance: random.Random) -> None:
    """Fill the holes in the heap that all forks inherit, and leave others at random.

    A small block that finds no hole lies between a model's weights, and keeps their room from being
    reused. With the same holes, all of one server's rounds would have too high or too low a peak.
    """
    blocks = [_libc.malloc(int(2 ** chance.uniform(4, 12))) for _ in range(_SMALL_BLOCKS)]
    for block in chance.sample(blocks, chance.randrange(_SMALL_BLOCKS // 2)):
        _libc.free(ctypes.c_void_p(block))


def _shift_addresses() -> mmap.mmap:
    """Move what is allocated from now on, as the kernel does for a fresh process. Keep the result.

    Otherwise a model would have the same luck with its addresses in every round.
    """
    _make_new_holes(chance := random.Random())
    for _ in range(chance.randrange(64)):  # One large block would not be put on the heap.
        _libc.malloc(chance.randrange(2**16))
    return mmap.mmap(-1, chance.randint(1, 2048) * mmap.PAGESIZE)


def _narrow(rulesets: list[int], seccomp_call: int, program: bytes) -> None:
    """Bind this process to a Landlock ruleset and a seccomp filter. Either may be absent."""
    for ruleset in rulesets:
        _checked(_libc.syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0))
    if program:
        code = ctypes.create_string_buffer(program)
        header = struct.pack("HP", len(program) // _BYTES_PER_INSTRUCTION, ctypes.addressof(code))
        flags = _SECCOMP_ALLOW_SPECULATION
        _checked(_libc.syscall(seccomp_call, _SECCOMP_SET_MODE_FILTER, flags, header))


def _receive(channel: socket.socket) -> tuple[Any, list[int]]:
    """Return the next message on a socket, and the descriptors that came with it."""
    text, ((_, _, files),), _, _ = channel.recvmsg(_LONGEST_SETUP, socket.CMSG_SPACE(64))
    return json.loads(text), array.array("i", files).tolist()


class ForkCommands(commands.Commands):
    """The commands of a fork server. `prepare` comes first."""

    def prepare(self, channel: int) -> dict[str, Any]:
        """Fail unless forks work here. `channel` is the socket that `fork` reads."""
        if this_process.emulated() or len(this_process.current_cpus()) != 1:
            raise RuntimeError("this process is emulated, or has threads that a fork would lack")
        self._channel = socket.socket(fileno=channel)
        self._pages = list(_resident_pages())
        _checked(_populate(*self._pages[0]))
        return {}

    def fork(self) -> dict[str, Any]:
        """Make a probe. The socket on which it will get its setup has been sent on the channel."""
        server, (_, (own_channel,)) = os.getpid(), _receive(self._channel)
        if not (pid := os.fork()):
            self._become_probe(server, socket.socket(fileno=own_channel))
        os.close(own_channel)
        os.setpgid(pid, pid)
        return {"pid": pid}

    def wait_suspended(self, pid: int) -> dict[str, Any]:
        os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return {}

    def exit_status(self, pid: int, wait: bool) -> dict[str, Any]:
        """Return how a fork ended, as `Popen.returncode` would. Its pid is then free for reuse."""
        ended = os.waitid(os.P_PID, pid, os.WEXITED | (0 if wait else os.WNOHANG))
        sign = 1 if ended and ended.si_code == os.CLD_EXITED else -1
        return {"status": ended and sign * ended.si_status}

    def _become_probe(self, server: int, channel: socket.socket) -> NoReturn:
        try:
            this_process.die_with_parent(server)
            setup, files = _receive(channel)
            for standard, file in enumerate(files[:3]):
                os.dup2(file, standard)
            _narrow(files[3:], setup["seccomp_call"], bytes.fromhex(setup["filter"]))
            os.closerange(3, 1 + max(int(path.name) for path in Path("/proc/self/fd").iterdir()))
            os.chdir(setup["cwd"])
            os.environ.update(setup["env"])
            # Otherwise the faults would fall within the timed load and the first inference, and
            # libraries' pages that are not used again would be missing from the peak memory.
            for pages in self._pages:
                _populate(*pages)
            with _shift_addresses():
                commands.serve()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)


def serve() -> None:
    commands.serve(ForkCommands)
