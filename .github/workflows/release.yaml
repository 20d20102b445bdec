# A tag such as v0.2.0 publishes the images for amd64 and arm64, and both charts, to this repository's packages.
# The kubectl plugin and its krew manifest go to a GitHub release.
# All are signed with this workflow's identity, and have an SBOM. docs/operations.md says how to verify them.
# Nothing is published until everything has been checked and built.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  BINARIES: enrollment-controller renewal-controller telemetry-tls-controller cert-rotation-controller rollup-controller ca-injector-controller shim-controller signer
jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: .ci/check-version "$GITHUB_REF_NAME"
      - uses: EmbarkStudios/cargo-deny-action@v2

  tests:
    needs: check
    uses: ./.github/workflows/checks.yaml

  charts:
    needs: check
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: |
          for chart in gridtls gridtls-signer; do
            sed -i "s|registry: localhost/gridtls|registry: ghcr.io/${GITHUB_REPOSITORY,,}|" "charts/$chart"/{values,defaults}.yaml
            helm package "charts/$chart" --destination packaged
          done
      - uses: actions/upload-artifact@v4
        with: {name: charts, path: packaged/*.tgz, if-no-files-found: error}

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
      - run: REGISTRY="ghcr.io/${GITHUB_REPOSITORY,,}" TAG="${GITHUB_REF_NAME#v}-${{ matrix.arch }}" make image
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.arch }}", path: target/images/*.tar, if-no-files-found: error}

  plugin:
    needs: check
    strategy:
      matrix:
        include:
          - {platform: linux-amd64, runner: ubuntu-22.04}
          - {platform: linux-arm64, runner: ubuntu-22.04-arm}
          - {platform: darwin-arm64, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: |
          cargo build --locked --release --package kubectl-gridtls
          tar -czf "kubectl-gridtls-${{ matrix.platform }}.tar.gz" LICENSE -C target/release kubectl-gridtls
      - uses: actions/upload-artifact@v4
        with: {name: "plugin-${{ matrix.platform }}", path: "*.tar.gz", if-no-files-found: error}

  publish:
    needs: [tests, charts, images, plugin]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      # cosign gets its certificate with this.
      id-token: write
    env:
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {pattern: "{charts,amd64,arm64}"}
      - uses: actions/download-artifact@v4
        with: {pattern: "plugin-*", path: plugin, merge-multiple: true}
      - run: .ci/krew-manifest "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$GITHUB_REF_NAME" plugin/*.tar.gz > plugin/gridtls.yaml
      - uses: sigstore/cosign-installer@v4.0.0
      # A static binary shows a scanner nothing, so the SBOM is that of Cargo.lock.
      - uses: anchore/sbom-action@v0
        with: {file: Cargo.lock, format: spdx-json, output-file: plugin/gridtls.spdx.json, upload-artifact: false, upload-release-assets: false}
      - run: |
          for file in plugin/*; do
            cosign sign-blob --yes --bundle "$file.sigstore.json" "$file"
          done
      # The charts go last, so that none names an image that isn't there.
      - run: |
          registry="ghcr.io/${GITHUB_REPOSITORY,,}" version="${GITHUB_REF_NAME#v}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for binary in $BINARIES; do
            for arch in amd64 arm64; do
              docker load --input "$arch/$binary.tar"
              docker push "$registry/$binary:$version-$arch"
            done
            docker buildx imagetools create --tag "$registry/$binary:$version" "$registry/$binary:$version"-{amd64,arm64}
            digest=$(docker buildx imagetools inspect "$registry/$binary:$version" --format '{{json .Manifest}}' | jq --raw-output .digest)
            cosign sign --yes --recursive "$registry/$binary@$digest"
            cosign attest --yes --type spdxjson --predicate plugin/gridtls.spdx.json "$registry/$binary@$digest"
          done
          for chart in gridtls gridtls-signer; do
            pushed=$(helm push "charts/$chart-$version.tgz" "oci://$registry/charts" 2>&1) || { echo "$pushed" && exit 1; }
            cosign sign --yes "$registry/charts/$chart@$(sed -n 's/^Digest: //p' <<<"$pushed")"
          done
      - run: GH_TOKEN="$TOKEN" gh release create "$GITHUB_REF_NAME" --generate-notes plugin/*
