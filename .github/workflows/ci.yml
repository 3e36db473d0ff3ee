name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 4 * * 1" # A new torch can break a branch that has not changed.

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    name: ${{ matrix.torch }} torch
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { torch: oldest, python: "3.11" }
          - { torch: latest, python: "3.13" }
    env:
      PIP_NO_CACHE_DIR: "1" # torch's wheels take 3 GB of a runner's small disk.
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # A check installs from this clone by its git URL.
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Hold torch at the oldest release that pyproject.toml allows
        if: matrix.torch == 'oldest'
        run: |
          python3 scripts/oldest_torch.py --requirement > "$RUNNER_TEMP/constraints.txt"
          echo "PIP_CONSTRAINT=$RUNNER_TEMP/constraints.txt" >> "$GITHUB_ENV"
      - run: .ci/run
