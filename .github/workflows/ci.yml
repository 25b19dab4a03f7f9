name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        command: [.ci/run, make wheel-check, make test-lowest]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The wheel check installs from this clone, which must not be shallow.
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: ${{ matrix.command }}
