"""Caps on a process's memory and CPU time, enforced by the kernel: a busy machine cannot trip them."""

import math
import resource
import subprocess
import sys

import psutil

MB = 2**20


def cap(pid, megabytes, cpu_seconds):
    """Beyond what the process has used so far. Past them, allocations fail and the process is killed."""
    process = psutil.Process(pid)
    memory = process.memory_info().data + megabytes * MB
    seconds = math.ceil(sum(process.cpu_times()[:2])) + cpu_seconds
    resource.prlimit(pid, resource.RLIMIT_DATA, (memory, memory))
    resource.prlimit(pid, resource.RLIMIT_CPU, (seconds, seconds))


def capped_python(*arguments, megabytes, cpu_seconds, cwd=None):
    """Run Python to its end."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, cwd=cwd
    ) as process:
        cap(process.pid, megabytes, cpu_seconds)
        output = process.communicate()[0]
    return process.returncode, output
