# Everything that a change must pass. The release workflow calls this, and publishes nothing unless it passes.
name: checks
on:
  pull_request:
  push:
    branches: [main]
  workflow_call:
permissions:
  contents: read
concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}
jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      # The upgrade tests build the released commit from history.
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - run: rustup toolchain install 1.95 --profile minimal --component rustfmt,clippy && rustup default 1.95
      - run: .ci/run
