# Three nodes with TLS and tokens: `make up-secure`, which also makes the keys.
# They have volumes of their own, and the ports of the development cluster.

x-environment: &environment
  LAPSE_CERTS: /certs
  LAPSE_LISTEN: 0.0.0.0:7400
  LAPSE_HTTP: 0.0.0.0:7480
  LAPSE_MONGODB: 0.0.0.0:27017
  LAPSE_DYNAMODB: 0.0.0.0:8000
  LAPSE_REDIS: 0.0.0.0:6379
  LAPSE_PEER: 0.0.0.0:7500
  LAPSE_GOSSIP: 0.0.0.0:7600
  LAPSE_VOTERS: n1,n2,n3
  LAPSE_JOIN: n1:7600,n2:7600,n3:7600

# The directory, and not each file, so that a renewed certificate is seen.
x-certs: &certs
  type: bind
  source: ${LAPSE_KEYS:-../../certs}/member
  target: /certs
  read_only: true

x-node: &node
  build:
    context: ../..
    target: ${LAPSE_BUILD_TARGET:-source}
  user: "65532:65532"
  # The group that may read the members' keys.
  group_add: ["${LAPSE_KEYS_GROUP:?use make up-secure, or set it to the group of certs/member}"]
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  healthcheck:
    test: [CMD, /lapse, health]
    interval: 2s
    timeout: 3s
    retries: 3
    start_period: 30s

services:
  n1:
    <<: *node
    environment:
      <<: *environment
      LAPSE_NAME: n1
      LAPSE_ADVERTISE_PEER: n1:7500
      LAPSE_ADVERTISE_MONGODB: 127.0.0.1:27401
      LAPSE_ADVERTISE_REDIS: 127.0.0.1:6401
    ports: ["127.0.0.1:7401:7400", "127.0.0.1:7481:7480", "127.0.0.1:27401:27017", "127.0.0.1:8401:8000", "127.0.0.1:6401:6379"]
    volumes: ["n1:/data", *certs]
  n2:
    <<: *node
    environment:
      <<: *environment
      LAPSE_NAME: n2
      LAPSE_ADVERTISE_PEER: n2:7500
      LAPSE_ADVERTISE_MONGODB: 127.0.0.1:27402
      LAPSE_ADVERTISE_REDIS: 127.0.0.1:6402
    ports: ["127.0.0.1:7402:7400", "127.0.0.1:7482:7480", "127.0.0.1:27402:27017", "127.0.0.1:8402:8000", "127.0.0.1:6402:6379"]
    volumes: ["n2:/data", *certs]
  n3:
    <<: *node
    environment:
      <<: *environment
      LAPSE_NAME: n3
      LAPSE_ADVERTISE_PEER: n3:7500
      LAPSE_ADVERTISE_MONGODB: 127.0.0.1:27403
      LAPSE_ADVERTISE_REDIS: 127.0.0.1:6403
    ports: ["127.0.0.1:7403:7400", "127.0.0.1:7483:7480", "127.0.0.1:27403:27017", "127.0.0.1:8403:8000", "127.0.0.1:6403:6379"]
    volumes: ["n3:/data", *certs]

volumes:
  n1:
  n2:
  n3:
