# Both stages are of one Debian release, so the binary finds the C library that it was built for.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked && cp target/release/operator /operator

FROM gcr.io/distroless/cc-debian12
COPY --from=build /operator /operator
# Numeric, so that the kubelet can tell that it is not root.
USER 65532:65532
# Without a shell, so that the operator gets SIGTERM.
ENTRYPOINT ["/operator"]
