name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  CARGO_INCREMENTAL: 0
  CARGO_TERM_COLOR: always

jobs:
  xtask:
    name: cargo xtask ${{ matrix.command }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        command: [ci, consumer, earliest, scripts]
    steps:
      - uses: actions/checkout@v5
        with:
          # `consumer` fetches from this clone, which needs its whole history.
          fetch-depth: 0
          persist-credentials: false
      # xtask takes the control plane and the linters from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install the toolchain in rust-toolchain.toml
        run: rustup toolchain install
      - run: cargo xtask ${{ matrix.command }}
