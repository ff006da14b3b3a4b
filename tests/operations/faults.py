"""Runs work in a child process that is killed, or finds the disk full, at a chosen change to a file."""

import errno
import multiprocessing
import os
import re
import signal
import sys
import threading
from pathlib import Path

from conv_assets import cli, publishing
from conv_assets.project import Project
from conv_assets.stages.runner import take_turn

_CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link"}
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["conv_assets.defs.launch", "conv_assets.cli.terminal", "conv_assets.cli"])


def publish(data):
    """Publishes as a run does, which first clears away what a killed one left."""
    with take_turn(project := Project.open(data)):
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
    """Every run of the same work counts the same number of changes, in whatever order its threads make them."""
    made, removing = set(), threading.local()

    def is_counted(event, path):
        """A folder counts once: how often `makedirs` tries a parent depends on which thread gets there first."""
        if event != "os.mkdir":
            return True
        is_new = path not in made and not Path(path).exists()
        made.add(path)
        return is_new

    def watch(event, arguments):
        if event == "shutil.rmtree":
            removing.folder = arguments[0]
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if not (writes or event in _CHANGES):
            return
        path = str(arguments[0])
        if event in ("os.remove", "os.rmdir") and arguments[1] != -1:  # `rmtree` gives bare names
            path = f"{removing.folder}/{path}"
        # Caches and scratch files elsewhere come and go from one run to the next.
        if path.startswith(str(data)) and re.search(pattern, f"{event} {path}"):
            with seen.get_lock():
                seen.value += is_counted(event, path)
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
