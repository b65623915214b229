# The `outbox` command. It runs the relay by default, and takes its settings from OUTBOX_* variables:
#
#   docker build -t outbox .
#   docker run -e OUTBOX_DATABASE -e OUTBOX_BROKER outbox
#
# That image has no shell. To add a command that prints passwords, start from `--target on-debian`.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path outbox-cli --root /installed

FROM debian:bookworm-slim AS on-debian
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /installed/bin/outbox /usr/local/bin/outbox
# A number, because Kubernetes cannot check `runAsNonRoot` against a name.
USER 65534:65534
ENTRYPOINT ["outbox"]
CMD ["relay"]

FROM on-debian AS collect
USER root
COPY deploy/collect-runtime /
RUN /collect-runtime /usr/local/bin/outbox /runtime

FROM scratch
COPY --from=collect /runtime /
USER 65534:65534
ENTRYPOINT ["/usr/local/bin/outbox"]
CMD ["relay"]
