"""Makes the machines' disks, and the parts of the base images' stand-ins, from packages.

No image registry is needed. What is slow to make is kept in ~/.cache/onnxlab-tests, where a new
clone finds it too.
"""

import hashlib
import os
import shutil
import ssl
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[2]
_FROM_DEBIAN = {
    # Debian 13 is the first whose Docker and Compose are new enough.
    "trixie": "systemd-sysv dbus docker.io docker-cli docker-compose docker-buildx iptables"
    " iproute2 make curl ca-certificates sudo procps python3-venv bubblewrap",
    "bookworm": "ca-certificates netbase tzdata python3-venv",
}
_FROM_CONDA = {"postgresql": "postgresql=17", "redis": "redis-server=7.4"}
_EDITION = hashlib.sha256(str([_FROM_DEBIAN, _FROM_CONDA]).encode()).hexdigest()[:12]
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PARTS = _CACHE / "onnxlab-tests/containers" / _EDITION


def _output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def _apt_settings():
    """What apt needs here to reach its mirror."""
    names = ("Check-Valid-Until", "Check-Date", "http", "https")
    return _output("apt-config", "dump", "--no-empty", *(f"Acquire::{name}" for name in names))


def _debian(target, packages):
    mirrors = _output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    command = ["mmdebstrap", "--quiet", "--variant=apt", "--dpkgopt=force-unsafe-io"]
    command += [f"--aptopt={line}" for line in _apt_settings().splitlines()]
    command += [f"--dpkgopt=path-exclude=/usr/share/{each}/*" for each in ("doc", "man", "locale")]
    _output(*command, f"--include={','.join(packages.split())}", target.stem, target, *mirrors[:1])


def _conda(target, package):
    command = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge", package]
    command += ["--prefix", target, "--relocate-prefix", f"/opt/{target.name}"]
    # With a cache of its own, since CI runs other micromambas at the same time.
    _output("env", f"CONDA_PKGS_DIRS={target.parent / 'downloads'}", *command)


def _make(name, recipe, packages):
    if not (PARTS / name).exists():
        with tempfile.TemporaryDirectory(dir=PARTS) as folder:
            recipe(Path(folder, name), packages)
            Path(folder, name).rename(PARTS / name)


def make_parts():
    for outdated in set(PARTS.parent.glob("*")) - {PARTS}:
        shutil.rmtree(outdated)
    PARTS.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        makings = [
            pool.submit(_make, f"{release}.tar", _debian, packages)
            for release, packages in _FROM_DEBIAN.items()
        ]
        for name, package in _FROM_CONDA.items():
            _make(name, _conda, package)
        for making in makings:
            making.result()


def _write_index_settings(root):
    """Lets pip and uv reach the index that pip uses here, and trust what it trusts."""
    listed = _output(sys.executable, "-m", "pip", "config", "list").splitlines()
    pairs = (line.split("=", 1) for line in sorted(listed, key=lambda line: line[0] == ":"))
    settings = {key.rpartition(".")[2]: text.strip("'") for key, text in pairs}
    roots = "/etc/ssl/certs/ca-certificates.crt"
    pip, uv = f"[global]\ncert = {roots}\n", "system-certs = true\n"
    if index := settings.get("index-url"):
        pip, uv = f"{pip}index-url = {index}\n", f'{uv}index-url = "{index}"\n'
    trusted = Path(settings.get("cert") or ssl.get_default_verify_paths().cafile or roots)
    for name, text in {
        roots: trusted.read_text(),
        "/etc/pip.conf": pip,
        "/etc/uv/uv.toml": uv,
    }.items():
        (path := root / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def lay_disk(root):
    """Write a new machine's files, with this checkout in root's home."""
    root.mkdir(mode=0o755)
    _output("tar", "-xf", PARTS / "trixie.tar", "-C", root, "--numeric-owner", "--exclude=./dev/*")
    for name in ("hostname", "resolv.conf"):  # They are copies of this machine's.
        (root / "etc" / name).unlink(missing_ok=True)
    _write_index_settings(root)
    _write_index_settings(root / "root/bases/settings")
    shutil.copytree(Path(__file__).with_name("bases"), root / "root/bases", dirs_exist_ok=True)
    listed = _output("git", "-C", ROOT, "ls-files", "-z", "-co", "--exclude-standard")
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy := root / "root/onnxlab" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy)
    return root
