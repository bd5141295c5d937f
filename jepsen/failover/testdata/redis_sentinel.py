"""Writes through redis-py's Sentinel client, before and after the test kills the leader. The arguments are the members."""

import sys

import redis
from checks import equal, wait_for
from redis.sentinel import Sentinel

members = [(host, int(port)) for host, port in (address.split(":") for address in sys.argv[1:])]
master = Sentinel(members, socket_timeout=30).master_for("mymaster", db=9, socket_timeout=30)

master.set("session", "ada", ex=3600)
deadline = master.execute_command("PEXPIRETIME", "session")
old_leader = master.info("server")["lapse_member"]
print(old_leader, flush=True)
sys.stdin.readline()


def writes():
    try:
        return master.set("after", "bob")
    except (redis.ConnectionError, redis.TimeoutError):
        return False
    except redis.ResponseError as error:
        assert str(error).startswith("MASTERDOWN"), error
        return False


wait_for("a write to succeed", writes)
assert master.info("server")["lapse_member"] != old_leader
equal(master.mget("session", "after"), [b"ada", b"bob"])
equal(master.execute_command("PEXPIRETIME", "session"), deadline)
