"""The seccomp filter. It closes what Landlock leaves open, on old kernels above all."""

import ctypes
import errno
import os
import socket
import tempfile
from typing import Any

from onnxlab.host.confinement.sandbox import Narrowing

try:
    import pyseccomp as seccomp
except (RuntimeError, OSError):  # The system has no libseccomp.
    seccomp = None

_REFUSED = {  # By what they would give access to.
    "the network": "connect accept accept4 io_uring_setup",
    "other processes": "ptrace process_vm_readv process_vm_writev process_madvise pidfd_getfd kcmp"
    " setpriority ioprio_set migrate_pages",
    "what the user's processes share": "keyctl add_key request_key shmget shmat shmctl semget semop"
    " semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink",
    "the kernel's wider surface": "bpf perf_event_open userfaultfd unshare setns mount umount2"
    " pivot_root chroot open_by_handle_at fanotify_init inotify_add_watch syslog",
    "files that are not open for writing": "truncate truncate64 chown lchown fchown fchownat"
    " setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr setxattrat removexattrat",
    "files that would block their reader": "mknod mknodat",
    "a session of its own, by which it could outlive the job": "setsid",
}
_IGNORED = "chmod fchmod fchmodat fchmodat2 utime utimes utimensat futimesat"
"""These report success and do nothing, since OpenVINO fails if it cannot set the mode of its cache.
So `Path.touch` makes no file in a confined process."""
_ABSENT = "clone3 openat2"
"""A filter cannot see their flags. The C library falls back on the older calls."""
_SIGNALS_BY_PID = "kill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
_CLONE_NEWUSER = 0x10000000
_F_SETOWN, _F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP = 8, 15, 0x8901, 0x8902
_INT = 0xFFFFFFFF
_OLDEST_API = 4

_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522
_CAP_DAC_OVERRIDE = 1 << 1
_libc = ctypes.CDLL(None, use_errno=True)


def can_filter() -> bool:
    """Return False without libseccomp, under qemu, and before Linux 4.17."""
    return seccomp is not None and seccomp.get_api() >= _OLDEST_API


def drop_privileges() -> None:
    """Drop every capability but root's right to open others' files, which the sandbox bounds."""
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    header, held = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    _libc.capget(header, held)
    kept = held[0] & _CAP_DAC_OVERRIDE
    if _libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)):
        raise OSError(ctypes.get_errno(), "Cannot drop capabilities")


def _new_filter() -> Any:
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    # Some kernels would turn on a mitigation of Spectre, which slows the model.
    rules.set_attr(seccomp.Attr.CTL_SSB, 1)
    return rules


def _number_of(name: str) -> int:
    """Return a system call's number, or -1 if an older libseccomp does not know it."""
    return int(seccomp.resolve_syscall(seccomp.system_arch(), name))


def _refuse(rules: Any, names: str, *conditions: object, error: int = errno.EPERM) -> None:
    for name in names.split():
        if _number_of(name) != -1:
            rules.add_rule(seccomp.ERRNO(error), name, *conditions)


def _bits(argument: int, mask: int, value: int) -> object:
    return seccomp.Arg(argument, seccomp.MASKED_EQ, mask, value)


def _refuse_signals(rules: Any, pid: int) -> None:
    """Let the process `pid` signal only itself."""
    _refuse(rules, _SIGNALS_BY_PID, seccomp.Arg(0, seccomp.NE, pid))
    _refuse(rules, "tkill pidfd_send_signal setpgid")
    for name, request in (
        ("fcntl", _F_SETOWN),
        ("fcntl", _F_SETOWN_EX),
        ("ioctl", _FIOSETOWN),
        ("ioctl", _SIOCSPGRP),
    ):
        _refuse(rules, name, _bits(1, _INT, request))


def make_filter(*, signals: bool, links: bool) -> Any:
    """Return a filter for the calling process, ready to be loaded or exported.

    With `signals` the process may signal others, and with `links` it may make symbolic links.
    """
    rules = _new_filter()
    _refuse(rules, " ".join(_REFUSED.values()))
    _refuse(rules, _IGNORED, error=0)
    _refuse(rules, _ABSENT, error=errno.ENOSYS)
    _refuse(rules, "clone", _bits(0, _CLONE_NEWUSER, _CLONE_NEWUSER))
    _refuse(rules, "prlimit64", seccomp.Arg(0, seccomp.NE, 0))
    # CUDA listens on a Unix socket. One of a kind that must connect first can reach nobody.
    _refuse(rules, "socket socketpair", seccomp.Arg(0, seccomp.NE, socket.AF_UNIX))
    _refuse(rules, "socket socketpair", _bits(1, 0xE, socket.SOCK_DGRAM))  # And SOCK_RAW.
    # Before Linux 6.2, Landlock lets whoever may read a file truncate it.
    for mode in (os.O_RDONLY, os.O_ACCMODE):
        for name, flags in (("open", 1), ("openat", 2)):
            _refuse(rules, name, _bits(flags, os.O_ACCMODE | os.O_TRUNC, mode | os.O_TRUNC))
    if not links:
        _refuse(rules, "symlink symlinkat")
    if not signals:
        _refuse_signals(rules, os.getpid())
    return rules


def without_signals(pid: int) -> Narrowing:
    """Return the filter that takes the right to signal others from the process `pid`."""
    _refuse_signals(rules := _new_filter(), pid)
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return Narrowing(seccomp_filter=file.read(), seccomp_call=_number_of("seccomp"))
