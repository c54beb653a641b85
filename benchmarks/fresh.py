"""Measuring one function in a process of its own, so that no cache or earlier peak counts."""

import multiprocessing
import re
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil


def in_fresh_process(function, *args):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def peak_megabytes():
    """The most memory that this process has held."""
    if sys.platform == "linux":  # where ru_maxrss is inherited from the parent
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def cpu_seconds():
    """CPU time of this process and of its children, live or ended."""
    own = psutil.Process()
    children = sum(sum(child.cpu_times()[:2]) for child in own.children(recursive=True))
    return time.process_time() + sum(own.cpu_times()[2:4]) + children
