FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin levee

# The C library and little else: no shell and no package manager.
FROM gcr.io/distroless/cc-debian12:nonroot
LABEL org.opencontainers.image.title="levee" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /src/target/release/levee /usr/local/bin/levee
COPY LICENSE /usr/share/doc/levee/LICENSE
USER 65532:65532
ENTRYPOINT ["levee"]
CMD ["--help"]
