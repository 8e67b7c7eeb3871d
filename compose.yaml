# A cluster on one machine, to try it out: see docs/cluster.md.
# It passes `docker compose config`, but has not been run: the project is tested without a Docker engine.
x-node: &node
  build: .
  init: true  # as process 1, Python would ignore a SIGTERM while it starts
  restart: unless-stopped
  stop_grace_period: 60s  # MULTIAGENT_GRACE, and then a write's timeout
  env_file:
    - path: ${TEAM_FOLDER:?the folder that holds team.yaml}/.env  # the model's key, and other MULTIAGENT_ settings
      required: false
  environment:
    MULTIAGENT_STORE: postgresql://multiagent@postgres/multiagent
    PGPASSWORD: ${POSTGRES_PASSWORD:?any long secret}
    MULTIAGENT_TEMPORAL: temporal:7233
    MULTIAGENT_TOKEN: ${MULTIAGENT_TOKEN:?a secret of 16 characters or more}
  volumes:
    # In full, since the short form takes a folder's bare name for a volume's, and makes one that is misspelt.
    - {type: bind, source: "${TEAM_FOLDER:?}", target: /team, read_only: true, bind: {create_host_path: false}}
  depends_on:
    postgres: {condition: service_healthy}
    temporal: {condition: service_healthy}

services:
  api:
    <<: *node
    ports: ["127.0.0.1:8000-8001:8000"]
    deploy: {replicas: 2}

  worker:
    <<: *node
    command: [worker, team.yaml]
    deploy: {replicas: 3}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: multiagent
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, multiagent]
      interval: 2s
      retries: 30

  # The development server, in memory. Postgres holds the work, so a restart loses none.
  temporal:
    image: temporalio/temporal
    restart: unless-stopped
    command: [server, start-dev, --ip, 0.0.0.0, --headless]
    healthcheck:
      test: [CMD, temporal, operator, cluster, health]
      interval: 2s
      retries: 30

volumes:
  postgres:
