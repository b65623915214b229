# A relay between Postgres and NATS, for trying it out on one machine:
#
#   docker compose up --build --detach
#   docker compose exec postgres psql -U postgres -c \
#     "INSERT INTO outbox (aggregate_id, event_type) VALUES ('42', 'order.paid')"
#   docker compose exec postgres psql -U postgres -c "SELECT event_type, state FROM outbox_events"
#   docker compose down --volumes
x-outbox: &outbox
  build: .
  environment:
    OUTBOX_DATABASE: postgres://postgres:example@postgres/postgres
    OUTBOX_BROKER: nats://nats:4222

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_PASSWORD: example
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that sets up the database answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 1s
      retries: 60

  nats:
    image: nats:2
    command: [--jetstream, --store_dir, /data]
    volumes:
      - nats:/data

  migrate:
    <<: *outbox
    command: [migrate]
    depends_on:
      postgres:
        condition: service_healthy

  relay:
    <<: *outbox
    command: [relay, --provision, --listen, ":9470"]
    ports:
      - 127.0.0.1:9470:9470 # /metrics, /healthz and /readyz
    restart: unless-stopped
    # Longer than the relay's own ten seconds, so that it can settle what it has sent.
    stop_grace_period: 15s
    depends_on:
      migrate:
        condition: service_completed_successfully
      nats:
        condition: service_started

volumes:
  postgres:
  nats:
