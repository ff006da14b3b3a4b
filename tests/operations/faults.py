"""Runs work in a child process that is killed, or finds the disk full, at a chosen change to a file."""

import errno
import multiprocessing
import os
import re
import signal
import sys

from conv_assets import cli, publishing
from conv_assets.project import Project

_CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link"}
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["conv_assets.defs.launch", "conv_assets.cli.terminal", "conv_assets.cli"])


def publish(data):
    with publishing.exclusive(project := Project.open(data)):
        publishing.publish(project)


def roll_back(data):
    with publishing.exclusive(project := Project.open(data)):
        publishing.roll_back(project, 1)


def withdraw(data):
    with publishing.exclusive(project := Project.open(data)):
        publishing.withdraw_opt_outs(project)


def run(data):
    sys.argv = ["conv-assets", "run", "--data", str(data)]
    cli.main()


def _child(work, data, pattern, nth, fault, seen):
    def watch(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if not (writes or event in _CHANGES):
            return
        # Caches and spills elsewhere come and go from one run to the next. `rmtree` gives bare names.
        is_ours = str(arguments[0]).startswith(str(data)) or "/" not in str(arguments[0])
        if is_ours and re.search(pattern, f"{event} {arguments[0]}"):
            with seen.get_lock():
                seen.value += 1
                is_due = seen.value > nth
            if is_due and fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if is_due and (writes or event == "os.mkdir"):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.addaudithook(watch)
    try:
        work(data)
    except OSError as error:
        sys.exit(error.errno)


def interrupt(work, data, pattern="", nth=0, fault="kill"):
    """Strike at the matching change that follows `nth` others. Returns the exit code and their count."""
    seen = _context.Value("i")
    child = _context.Process(target=_child, args=(work, data, pattern, nth, fault, seen))
    child.start()
    child.join()
    return child.exitcode, seen.get_obj().value
