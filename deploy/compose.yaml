# A cluster on one machine. Its secrets come from deploy/.env: see docs/install.md.
name: phaseline

x-role: &role
  image: phaseline
  pull_policy: never
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - datasets:/var/lib/phaseline
    # One for each container, and on disk, since what does not fit in memory spills here.
    - /tmp
  healthcheck:
    test: [CMD, phaseline, probe, "http://127.0.0.1:7451/readyz"]
    interval: 5s
    timeout: 5s
    start_period: 30s

x-cluster: &cluster
  PHASELINE_AMQP_URL: amqp://phaseline:${RABBITMQ_PASSWORD:?make deploy/.env as docs/install.md shows}@rabbitmq:5672/%2f
  PHASELINE_DATA_URL: file:///var/lib/phaseline
  PHASELINE_WORKER_TOKEN: ${PHASELINE_WORKER_TOKEN:?make deploy/.env as docs/install.md shows}

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: phaseline
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?make deploy/.env as docs/install.md shows}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # Over TCP, which the server that sets up a new database does not listen on.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, phaseline]
      interval: 5s
      start_period: 60s
    stop_grace_period: 1m

  rabbitmq:
    image: rabbitmq:4.2
    restart: unless-stopped
    # Its data lies under the host's name.
    hostname: rabbitmq
    # A health check run as root could make the Erlang cookie first, and the server could not read it.
    user: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: phaseline
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?make deploy/.env as docs/install.md shows}
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      test: [CMD, rabbitmq-diagnostics, --quiet, check_port_connectivity]
      interval: 15s
      start_period: 60s
    stop_grace_period: 1m

  coordinator:
    <<: *role
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [coordinator]
    environment:
      <<: *cluster
      PHASELINE_DATABASE_URL: postgres://phaseline:${POSTGRES_PASSWORD:?make deploy/.env as docs/install.md shows}@postgres:5432/phaseline
      PHASELINE_SECRET_KEY: ${PHASELINE_SECRET_KEY:?make deploy/.env as docs/install.md shows}
      PHASELINE_ADMIN_TOKEN: ${PHASELINE_ADMIN_TOKEN:?make deploy/.env as docs/install.md shows}
      PHASELINE_LISTEN: 0.0.0.0:7450
      PHASELINE_HTTP_LISTEN: 0.0.0.0:7451
      # Only this file's network and the host's loopback reach the ports.
      PHASELINE_ALLOW_PLAINTEXT: "true"
    ports: ["127.0.0.1:7450:7450", "127.0.0.1:7451:7451"]
    depends_on:
      postgres: {condition: service_healthy}
      rabbitmq: {condition: service_healthy}
    stop_grace_period: 30s

  worker:
    <<: *role
    command: [worker]
    scale: ${WORKER_REPLICAS:-2}
    environment:
      <<: *cluster
      PHASELINE_URL: http://coordinator:7450
      PHASELINE_SLOTS: ${WORKER_SLOTS:-4}
      PHASELINE_HTTP_LISTEN: 127.0.0.1:7451
    depends_on:
      coordinator: {condition: service_healthy}
    # The built-in engine takes half, and each slot up to 250 MiB of the rest.
    # With no limit, each worker would take half of the machine.
    mem_limit: ${WORKER_MEMORY:-3g}
    # A worker that is told to stop finishes its running steps.
    stop_grace_period: ${WORKER_GRACE_PERIOD:-10m}

volumes:
  datasets:
  postgres:
  rabbitmq:
