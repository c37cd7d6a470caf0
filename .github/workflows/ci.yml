name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      PITH_TEST_DATA: ${{ github.workspace }}/.tools/test-data/pith
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the tests build the earlier releases from their commits
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - name: Fetch the test data
        env:
          URL: ${{ vars.TEST_DATA_URL }}
        run: |
          test -n "$URL" || { echo "Set the repository variable TEST_DATA_URL, as CONTRIBUTING.md says." >&2; exit 1; }
          mkdir -p .tools/test-data
          curl --fail --silent --show-error --location "$URL" | tar -xz -C .tools/test-data
      - run: .ci/run
