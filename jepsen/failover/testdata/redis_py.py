"""Uses redis-py's commands, pipelines, locks and subscriptions against the URL in the first argument."""

import sys

import redis
from checks import equal, wait_for

r = redis.Redis.from_url(sys.argv[1])

equal(r.set(b"\x00key", b"\xff\r\n", ex=3600), True)
equal(r.get(b"\x00key"), b"\xff\r\n")
assert 3500 < r.ttl(b"\x00key") <= 3600
equal(r.set(b"\x00key", "other", nx=True), None)
r.zadd("scores", {"ada": 1.5, "bob": 1})
equal(r.zrange("scores", 0, -1, withscores=True), [(b"bob", 1.0), (b"ada", 1.5)])

for transaction in (True, False):
    pipe = r.pipeline(transaction=transaction)
    equal(pipe.incr("n").incrby("n", 4).expire("n", 60).get("n").delete("n").execute(), [1, 5, True, b"5", 1])

with r.pipeline() as pipe:
    pipe.watch("balance")
    r.set("balance", 1)
    pipe.multi()
    try:
        pipe.set("balance", 2).execute()
        raise AssertionError("the transaction ignored a change of its watched key")
    except redis.WatchError:
        equal(r.get("balance"), b"1")

first, second = r.lock("lock", timeout=600), r.lock("lock", timeout=600)
equal((first.acquire(blocking=False), second.acquire(blocking=False)), (True, False))
first.extend(600)
assert 1100 < r.ttl("lock") <= 1200
first.extend(0.05, replace_ttl=True)
equal(second.acquire(blocking_timeout=60), True)
try:
    first.release()
    raise AssertionError("a lock was released after it had expired")
except redis.exceptions.LockNotOwnedError:
    second.release()
equal(r.exists("lock"), 0)

subscription = r.pubsub()
subscription.subscribe("news")
subscription.psubscribe("ne*")
equal([subscription.get_message(timeout=60)["type"] for _ in range(2)], ["subscribe", "psubscribe"])
equal(r.publish("news", "hello"), 2)
messages = [subscription.get_message(timeout=60) for _ in range(2)]
equal(sorted((m["type"], m["data"]) for m in messages), [("message", b"hello"), ("pmessage", b"hello")])

r.set("brief", 1, px=50)
wait_for("the key to expire", lambda: r.get("brief") is None)
