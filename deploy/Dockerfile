# From the repository's root:
#   docker build -f deploy/Dockerfile -t shardgate .
# Run it with deploy/seccomp.json: Docker's own profile blocks io_uring.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo install --locked --path . --root /installed

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /installed/bin/shardgate /usr/local/bin/shardgate
USER 65532:65532
WORKDIR /etc/shardgate
ENTRYPOINT ["shardgate"]
CMD ["run", "--config", "/etc/shardgate/shardgate.toml"]
