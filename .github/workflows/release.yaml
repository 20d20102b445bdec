# A tag such as v0.1.0 publishes the images for amd64 and arm64, and both charts, to this repository's packages.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
  packages: write
env:
  BINARIES: enrollment-controller renewal-controller telemetry-tls-controller cert-rotation-controller rollup-controller signer
  TOKEN: ${{ github.token }}
jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: EmbarkStudios/cargo-deny-action@v2
      - name: The tag is the version of the workspace and of both charts
        run: |
          grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          for chart in charts/*; do grep -qx "appVersion: ${GITHUB_REF_NAME#v}" "$chart/Chart.yaml"; done

  images:
    needs: check
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: |
          export REGISTRY="ghcr.io/${GITHUB_REPOSITORY,,}" TAG="${GITHUB_REF_NAME#v}-${{ matrix.arch }}"
          make image
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for binary in $BINARIES; do
            docker load --input "target/images/$binary.tar"
            docker push "$REGISTRY/$binary:$TAG"
          done

  publish:
    needs: images
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: |
          registry="ghcr.io/${GITHUB_REPOSITORY,,}" version="${GITHUB_REF_NAME#v}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for binary in $BINARIES; do
            docker buildx imagetools create --tag "$registry/$binary:$version" "$registry/$binary:$version"-{amd64,arm64}
          done
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for chart in gridtls gridtls-signer; do
            sed -i "s|registry: localhost/gridtls|registry: $registry|" "charts/$chart/values.yaml"
            helm package "charts/$chart"
            helm push "$chart-$version.tgz" "oci://$registry/charts"
          done
