"""The default budget follows the limits that are set on the process."""

import psutil
import pytest

from daskmr.memory.limits import machine_memory

MB = 2**20
NONE = 2**63 - 4096

TREES = {
    "version 2, on a parent": (
        "0::/slurm/job_7/step_0",
        {"slurm/job_7/memory.max": 300 * MB, "slurm/job_7/step_0/memory.max": "max"},
    ),
    "version 2, throttled": (
        "0::/user.slice/a:b.scope",
        {"user.slice/memory.high": 300 * MB, "user.slice/memory.max": 900 * MB},
    ),
    "version 2, in a container": ("0::/", {"memory.max": 300 * MB}),
    "version 1": (
        "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7\n0::/",
        {
            "memory/memory.limit_in_bytes": NONE,
            "memory/slurm/job_7/memory.limit_in_bytes": 300 * MB,
            "memory/other/memory.limit_in_bytes": 100 * MB,
        },
    ),
    "version 1, in a container": (
        "4:memory:/docker/3f",
        {"memory/memory.limit_in_bytes": 300 * MB},
    ),
}


@pytest.mark.parametrize(("groups", "files"), TREES.values(), ids=TREES)
def test_the_lowest_limit_above_the_process_counts(tmp_path, groups, files):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()}
    for name, content in {**files, "proc/self/cgroup": groups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert machine_memory(tmp_path) == 300 * MB


def test_with_no_limit_the_machine_counts(tmp_path):
    assert machine_memory(tmp_path) == psutil.virtual_memory().total


@pytest.mark.skipif(not psutil.LINUX, reason="elsewhere this limit is missing, or is enforced")
def test_a_limit_on_resident_memory_counts():
    import resource

    before = resource.getrlimit(resource.RLIMIT_RSS)
    resource.setrlimit(resource.RLIMIT_RSS, (300 * MB, before[1]))
    try:
        assert machine_memory() == 300 * MB
    finally:
        resource.setrlimit(resource.RLIMIT_RSS, before)
