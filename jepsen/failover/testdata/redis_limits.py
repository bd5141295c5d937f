"""Runs the rate limiters of the package limits against the URL in the first argument."""

import sys
import time

from checks import equal, wait_for
from limits import parse, storage, strategies

store = storage.storage_from_string(sys.argv[1])
equal(store.check(), True)
hourly, each_second = parse("3/hour"), parse("1/second")

for strategy in (strategies.FixedWindowRateLimiter, strategies.MovingWindowRateLimiter):
    limiter = strategy(store)
    equal([limiter.hit(hourly, "ada") for _ in range(4)], [True, True, True, False])
    equal(limiter.hit(hourly, "bob"), True)
    reset_at, remaining = limiter.get_window_stats(hourly, "bob")
    equal(remaining, 2)
    assert 3500 < reset_at - time.time() <= 3601, reset_at

    limiter.clear(hourly, "ada")
    equal(limiter.hit(hourly, "ada"), True)
    equal(store.reset(), 2)
    equal(limiter.get_window_stats(hourly, "bob")[1], 3)

    wait_for("a hit to be refused", lambda: not limiter.hit(each_second, "cy"))
    wait_for("the window to pass", lambda: limiter.hit(each_second, "cy"))
    store.reset()
