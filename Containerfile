# One image for each binary:
#
#   podman build --build-arg BINARY=signer -t localhost/gridtls/signer:0.2.0 .
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN RUSTC_WORKSPACE_WRAPPER=/src/images/static-rustc.sh cargo build --locked --profile image --workspace --exclude e2e --exclude kubectl-gridtls

FROM scratch
ARG BINARY
COPY --from=build /src/target/image/${BINARY} /gridtls
USER 65532:65532
ENTRYPOINT ["/gridtls"]
