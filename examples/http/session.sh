#!/bin/sh
# A session with a cart that goes with it, through the HTTP API. It needs only curl.
set -eu
base=${LAPSE_URL:-http://127.0.0.1:7480}/v1/collections

# lapse METHOD PATH [CURL OPTIONS] prints the reply, and fails if that is an error.
lapse() {
	method=$1 path=$2
	shift 2
	curl --silent --show-error --fail-with-body --request "$method" ${LAPSE_TOKEN:+--oauth2-bearer "$LAPSE_TOKEN"} "$@" "$base/$path"
}

# number NAME prints a number of the JSON on standard input. A real script would use jq.
number() { sed -n "s/.*\"$1\":\([0-9]*\).*/\1/p"; }

id=$(od -An -N8 -tx8 /dev/urandom | tr -d ' ')
session=$(lapse PUT "example.sessions/records/$id?ttl=30m" --header 'If-None-Match: *' --json '{"user": "ada"}')
revision=$(echo "$session" | number revision)
lapse PUT "example.carts/records/$id?parent=example.sessions/$id" --json '{"items": 0}' >/dev/null

# The second request repeats the first, as after a timeout.
for _ in 1 2; do
	cart=$(lapse POST "example.carts/increment/$id?field=items" --header "Idempotency-Key: add-$id")
done
echo "items in the cart: $(echo "$cart" | number items)"

lapse POST "example.sessions/touch/$id?ttl=100ms" --header "If-Match: \"$revision\"" >/dev/null
# curl notices that grep has ended when the next heartbeat comes.
lapse GET "example.carts/events?from=$revision&only=cascade&prefix=$id" --no-buffer 2>/dev/null | grep -q '^data:'
echo "the cart has gone with its session"

echo "reading the session gives $(lapse GET "example.sessions/records/$id" --output /dev/null --write-out '%{http_code}' 2>/dev/null)"
