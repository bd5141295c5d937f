#!/bin/sh
# Waits until the three containers are healthy. docker-compose 1.29 has no `up --wait`.
# The arguments are the Compose command.
set -eu

containers=$("$@" ps -q)
tries=120
# shellcheck disable=SC2086 # One argument for each container.
until [ "$(docker inspect --format '{{.State.Health.Status}}' $containers | grep -cx healthy)" = 3 ]; do
	tries=$((tries - 1))
	if [ "$tries" = 0 ]; then
		"$@" logs --tail 20
		echo "The nodes have not become healthy." >&2
		exit 1
	fi
	sleep 0.5
done
echo "Three nodes are healthy. To use them:"
echo "  export LAPSE_ADDR=127.0.0.1:7401,127.0.0.1:7402,127.0.0.1:7403"
