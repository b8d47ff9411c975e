"""The kernel's files are faked here: the test machine has no quota, and does not overheat."""

import pytest

from onnxlab.hardware import allowance, sensors, system_files
from onnxlab.hardware.detect import detect_host


@pytest.fixture
def put(tmp_path, monkeypatch):
    monkeypatch.setattr(system_files, "ROOT", tmp_path)
    monkeypatch.setattr(allowance.os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(allowance.psutil, "cpu_count", lambda logical: 8)

    def put(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)

    return put


def test_a_quota_on_a_parent_cgroup_limits_the_threads(put):
    put("proc/self/cgroup", "0::/lab/worker\n")
    put("sys/fs/cgroup/lab/worker/cpu.max", "max 100000\n")
    put("sys/fs/cgroup/lab/cpu.max", "250000 100000\n")
    assert allowance.default_threads() == 2


def test_a_version_1_quota_limits_the_threads(put):
    put("proc/self/cgroup", "4:cpu,cpuacct:/\n")
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000")
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000")
    assert allowance.default_threads() == 1


def test_hardware_threads_of_one_core_count_once(put):
    for cpu in range(8):
        put(f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list", f"{cpu // 2}")
    assert (allowance.usable_cpus(), allowance.default_threads()) == (8, 4)


def test_a_memory_limit_bounds_what_is_free(put):
    put("proc/self/cgroup", "0::/\n")
    put("sys/fs/cgroup/memory.max", "1000")
    put("sys/fs/cgroup/memory.stat", "anon 300\nfile 600\n")
    assert (allowance.total_memory_bytes(), allowance.free_memory_bytes()) == (1000, 700)


def test_throttling_between_two_readings_is_flagged(put):
    counter = "sys/devices/system/cpu/cpu0/thermal_throttle/core_throttle_count"
    put(counter, "3")
    before = sensors.read_counters()
    assert sensors.disturbances(before, before) == []
    put(counter, "4")
    codes = [notice.code for notice in sensors.disturbances(before, sensors.read_counters())]
    assert "thermal_throttling" in codes


def test_swapping_and_stolen_time_are_flagged():
    before, after = sensors.Counters(0, 0, False, 0, 0), sensors.Counters(2**30, 0, False, 2, 8)
    assert [each.code for each in sensors.disturbances(before, after)] == ["swapping", "cpu_stolen"]


def test_a_jetsons_power_mode_is_part_of_its_pool(put):
    put("var/lib/nvpmodel/status", "pmode:0000")
    pool = detect_host().pool
    put("var/lib/nvpmodel/status", "pmode:0002")
    assert detect_host().pool != pool


def test_a_pool_survives_a_kernel_upgrade_but_not_another_cpu(host):
    profile = host.profile
    assert profile.model_copy(update={"system": "Linux 99"}).pool == profile.pool
    assert profile.model_copy(update={"cpu": "another"}).pool != profile.pool
    assert profile.model_copy(update={"governor": "another"}).pool != profile.pool
