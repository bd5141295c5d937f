"""A session with a cart that goes with it, through the HTTP API. It needs only the standard library."""

import http.client
import json
import os
import time
import urllib.error
import urllib.parse
import urllib.request
import uuid

BASE = os.environ.get("LAPSE_URL", "http://127.0.0.1:7480") + "/v1/collections/"
AUTH = {"Authorization": "Bearer " + os.environ["LAPSE_TOKEN"]} if os.environ.get("LAPSE_TOKEN") else {}


def send(method, path, body=None, headers=None, **params):
    """Returns the open reply. It retries under one Idempotency-Key, so a write applies once."""
    headers = {**AUTH, "Content-Type": "application/json", "Idempotency-Key": str(uuid.uuid4()), **(headers or {})}
    url = BASE + urllib.parse.quote(path) + "?" + urllib.parse.urlencode(params)
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers, method=method)
    for retries_left in reversed(range(10)):
        try:
            return urllib.request.urlopen(request, timeout=10)
        except urllib.error.HTTPError as error:
            if error.code not in (429, 503, 504) or not retries_left:
                raise
        except (OSError, http.client.HTTPException):
            if not retries_left:
                raise
        time.sleep(0.5)


def call(*args, **params):
    with send(*args, **params) as reply:
        return json.load(reply)


def events(collection, **params):
    """Yields a collection's events. If the stream breaks, it resumes after the last id."""
    resume = {}
    while True:
        with send("GET", collection + "/events", headers=resume, **params) as stream:
            fields = {}
            try:
                for line in stream:
                    if line != b"\n":
                        name, _, value = line.decode().rstrip("\n").partition(": ")
                        fields[name] = value
                        continue
                    # A heartbeat has only an id. An error has none, and is followed by the end of the stream.
                    if "id" in fields:
                        resume = {"Last-Event-ID": fields["id"]}
                        if "data" in fields:
                            yield json.loads(fields["data"])
                    fields = {}
            except (OSError, http.client.HTTPException):
                pass  # The next request raises an error if the cause lasts.
        time.sleep(0.5)


def main():
    key = uuid.uuid4().hex
    session = call("PUT", f"example.sessions/records/{key}", {"user": "ada"}, {"If-None-Match": "*"}, ttl="30m")
    call("PUT", f"example.carts/records/{key}", {"items": 0}, parent=f"example.sessions/{key}")

    # The second request repeats the first, as after a timeout.
    for _ in range(2):
        cart = call("POST", f"example.carts/increment/{key}", headers={"Idempotency-Key": f"add-{key}"}, field="items")
    print("items in the cart:", cart["value"]["items"])

    call("POST", f"example.sessions/touch/{key}", headers={"If-Match": f'"{session["revision"]}"'}, ttl="100ms")
    next(events("example.carts", only="cascade", prefix=key, **{"from": session["revision"]}))
    print("the cart has gone with its session")

    try:
        call("GET", f"example.sessions/records/{key}")
    except urllib.error.HTTPError as error:
        print("reading the session gives", error.code)


if __name__ == "__main__":
    main()
