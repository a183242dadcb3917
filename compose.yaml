# A small cluster: PostgreSQL, one API node and two workers. docs/operations.md says how to start it.
name: spanjudge

x-node: &node
  build:
    context: .
    args:
      # EXTRAS=postgres,local in .env adds the local judge.
      EXTRAS: ${EXTRAS:-postgres}
  restart: unless-stopped
  # A node finishes or gives back its work within 20 seconds of being told to stop.
  stop_grace_period: 30s
  # All of .env reaches the nodes: judges' keys, exports and any other setting. The values below win over it.
  env_file:
    - path: .env
      required: false
  environment:
    SPANJUDGE_DATABASE: postgresql://spanjudge@postgres/spanjudge
    # Beside the URL, so that it needs no escaping.
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    SPANJUDGE_SECRET_KEY: ${SPANJUDGE_SECRET_KEY:?Set SPANJUDGE_SECRET_KEY in .env}
    SPANJUDGE_API_KEY: ${SPANJUDGE_API_KEY:?Set SPANJUDGE_API_KEY in .env}
    SPANJUDGE_INGEST_KEY: ${SPANJUDGE_INGEST_KEY:-}
    SPANJUDGE_SPAN_RETENTION_DAYS: ${SPANJUDGE_SPAN_RETENTION_DAYS:-}
    SPANJUDGE_SCORE_RETENTION_DAYS: ${SPANJUDGE_SCORE_RETENTION_DAYS:-}
    SPANJUDGE_HOST: 0.0.0.0
    SPANJUDGE_PORT: 4318
    SPANJUDGE_GRPC_PORT: 4317
    SPANJUDGE_CACHE_DIR: /data/models
    HF_HOME: /data/huggingface
  volumes:
    # The nodes share one copy of the local judge's model.
    - models:/data
  depends_on:
    postgres:
      condition: service_healthy

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: spanjudge
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that sets up a new volume answers on its socket, and then stops.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=spanjudge]
      interval: 2s
      retries: 60

  api:
    <<: *node
    command: [serve, --role, api]
    ports:
      - 127.0.0.1:4318:4318
      - 127.0.0.1:4317:4317

  worker:
    <<: *node
    command: [serve, --role, worker]
    deploy:
      replicas: 2

volumes:
  models:
  postgres:
