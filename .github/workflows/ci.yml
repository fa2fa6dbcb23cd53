# The checks of `.ci/run`, but for the conformance tests, whose reference material is not in the
# repository. Windows is checked on the real system in place of Wine.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  CARGO_INCREMENTAL: 0
  RUSTUP_TOOLCHAIN: 1.95.0

defaults:
  run:
    shell: bash

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal -c rustfmt -c clippy
      - uses: Swatinem/rust-cache@v2
      - run: cargo fmt --all --check
      - name: ruff, mypy and shellcheck
        run: |
          linters="$RUNNER_TEMP/linters"
          python3 -m venv "$linters"
          "$linters/bin/pip" install -q -r .ci/requirements.txt
          "$linters/bin/ruff" check --no-cache .
          "$linters/bin/ruff" format --no-cache --check .
          git ls-files -z '*.py' ':!tests/' ':!*/tests/*' | xargs -0 "$linters/bin/mypy"
          git ls-files -z '*.sh' .ci/{run,compiler} | xargs -0 shellcheck
      - name: clippy
        run: |
          cargo clippy --workspace --locked --all-targets -- -D warnings
          cargo clippy --workspace --locked --test conformance -- -D warnings
          cargo clippy -p experiments --no-default-features --locked -- -D warnings

  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Make room for the build and the tools
        run: sudo rm -rf "${ANDROID_HOME:?}"
      # Ubuntu denies them to ordinary users, and the sandbox's tests need them.
      - name: Allow user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface/hub
          key: SmolLM2-135M-Instruct
      # It names the tests that it skips, which only root can run.
      - run: scripts/test.sh --all
      - run: scripts/installed.sh
      - run: scripts/example.sh

  windows:
    runs-on: windows-2022
    timeout-minutes: 120
    env:
      AWS_LC_SYS_PREBUILT_NASM: 1
    steps:
      # The binaries embed scripts, whose line ends must stay as they are.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal -c clippy
      - uses: Swatinem/rust-cache@v2
      - run: cargo clippy --locked -p rlcore -p executors -p envs --all-targets -- -D warnings
      - run: cargo test --locked -p executors --test job
      - run: cargo run --locked -p experiments --no-default-features -- doctor
