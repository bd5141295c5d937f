"""Assertions for the scripts that test Redis clients."""

import time


def equal(got, want):
    assert got == want, f"got {got!r}, want {want!r}"


def wait_for(what, holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
