"""Debian machines that boot systemd, in namespaces of their own.

Each has its own users, files, processes and network. So its Docker engine, its firewall and all
that the manual has root do stay inside it, and go with it.
"""

import contextlib
import os
import subprocess
import uuid
from pathlib import Path

import psutil

from tests.processes import eventually

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
_NSPAWN_SETTINGS = {
    "SYSTEMD_SECCOMP": "0",  # Only Docker and the unit are to filter system calls.
    "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1",
    "SYSTEMD_NSPAWN_LOCK": "0",
}
# systemd-nspawn covers parts of /proc. A real machine does not, and it matters to bubblewrap.
_UNCOVER_PROC = """
while covered=$(findmnt -rno TARGET | grep ^/proc/ | tail -1) && [ "$covered" ]; do
    umount --lazy "$covered"
done"""


def _own_groups():
    """This process's control groups, in the hierarchies that systemd uses."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    paths = dict(line.split(":", 2)[1:] for line in lines)
    for mount in psutil.disk_partitions(all=True):
        if mount.fstype == "cgroup2":
            yield Path(mount.mountpoint + paths[""])
        elif mount.fstype == "cgroup" and "name=systemd" in mount.opts:
            yield Path(mount.mountpoint + paths["name=systemd"])


class Machine:
    def __init__(self, name, root, shown=None):
        """`root` holds the machine's files. `shown` is a folder that it can read as /mnt."""
        self.name, self.root, self._shown = name, root, shown
        self._label = f"onnxlab-test-{uuid.uuid4().hex}"
        self._groups = [each / self._label for each in _own_groups()]
        self._nspawn = self.pid = None

    def boot(self):
        for group in self._groups:
            group.mkdir()
        enter = "".join(f"echo $$ > {group}/cgroup.procs; " for group in self._groups)
        # systemd-nspawn would leave files in this machine's /run.
        script = f'{enter} mount -t tmpfs - /run; mkdir /run/systemd; exec "$@"'
        command = ["unshare", "--mount", "sh", "-ec", script, "-", "setpriv", "--pdeathsig", "TERM"]
        command += ["systemd-nspawn", "--quiet", "--boot", "--register=no", "--keep-unit"]
        command += [f"--directory={self.root}", f"--hostname={self.name}", "--console=pipe"]
        command += [f"--machine={self._label}", "--link-journal=no", "--resolv-conf=off"]
        command += ["--private-users=pick", "--private-users-ownership=auto", "--private-network"]
        command += ["--capability=all", *([f"--bind-ro={self._shown}:/mnt"] if self._shown else [])]
        self._nspawn = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            env=os.environ | _NSPAWN_SETTINGS,
            start_new_session=True,
        )
        self.pid = eventually(self._find_systemd)
        eventually(lambda: self.attempt("systemctl is-active --quiet basic.target").returncode == 0)
        self.run(_UNCOVER_PROC)

    def _find_systemd(self):
        assert self._nspawn.poll() is None, "systemd-nspawn has ended, and has said why"
        with contextlib.suppress(psutil.Error):
            children = psutil.Process(self._nspawn.pid).children()
            return next((each.pid for each in children if each.name() == "systemd"), None)

    def cut_power(self):
        """Kill every process of the machine at once."""
        if self._nspawn:
            with contextlib.suppress(psutil.NoSuchProcess):
                for child in psutil.Process(self._nspawn.pid).children():
                    child.kill()
            self._nspawn.wait(120)
        self._nspawn = self.pid = None
        for group in self._groups:
            for folder, _, _ in os.walk(group, topdown=False):
                Path(folder).rmdir()

    def attempt(self, script, given="", timeout_s=600):
        """Run a script as root, in the checkout, which only root can read. The script may fail."""
        command = ["nsenter", f"--target={self.pid}", "--all", "env", "--ignore-environment"]
        command += ["--chdir=/root/onnxlab", f"PATH={_PATH}", "HOME=/root", "LANG=C.UTF-8"]
        command += ["bash", "-e", "-o", "pipefail", "-c", script]
        options = {"capture_output": True, "text": True, "timeout": timeout_s}
        return subprocess.run(command, input=given, **options)

    def run(self, script, given="", timeout_s=600):
        done = self.attempt(script, given, timeout_s)
        assert done.returncode == 0, f"{script}\n{done.stdout[-6000:]}\n{done.stderr[-6000:]}"
        return done.stdout.strip()

    @contextlib.contextmanager
    def online(self):
        """Let the machine install packages. At other times it reaches only the other machine."""
        command = ["setpriv", "--pdeathsig", "TERM", "slirp4netns", "--configure"]
        command += ["--disable-host-loopback", "--mtu=65520", str(self.pid), "uplink"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, **quiet) as uplink:
            try:
                eventually(lambda: self.run("ip route show default"))
                self.run("echo nameserver 10.0.2.3 > /etc/resolv.conf")  # slirp4netns's own.
                yield
            finally:
                uplink.terminate()
        self.run(": > /etc/resolv.conf")


def connect(first, second):
    """Lays a cable between the two, which then know each other by name."""
    ends = [["cable", "netns", str(machine.pid)] for machine in (first, second)]
    subprocess.run(["ip", "link", "add", *ends[0], "type", "veth", "peer", *ends[1]], check=True)
    names = f"127.0.0.1 localhost\n10.77.0.1 {first.name}\n10.77.0.2 {second.name}\n"
    for number, machine in enumerate((first, second), 1):
        machine.run(f"ip address add 10.77.0.{number}/24 dev cable; ip link set cable up")
        machine.run("cat > /etc/hosts", names)
