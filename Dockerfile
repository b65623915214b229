# The `outbox` command. It runs the relay by default, and takes its settings from OUTBOX_* variables:
#
#   docker build -t outbox .
#   docker run -e OUTBOX_DATABASE -e OUTBOX_BROKER outbox
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path outbox-cli --root /installed

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /installed/bin/outbox /usr/local/bin/outbox
# A number, because Kubernetes cannot check `runAsNonRoot` against a name.
USER 65534:65534
ENTRYPOINT ["outbox"]
CMD ["relay"]
