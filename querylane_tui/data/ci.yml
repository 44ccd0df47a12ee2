# Finds mistakes and runs the examples. It needs no data and no secrets.
# Set the repository variable QUERYLANE_SOURCE to what pip should install: a git+https URL, or a wheel's.
name: querylane
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    defaults:
      run:
        working-directory: FOLDER
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        env:
          SOURCE: ${{ vars.QUERYLANE_SOURCE }}
        run: |
          pip install "${SOURCE:?Set the repository variable QUERYLANE_SOURCE}"
          if [ -f requirements.txt ]; then pip install -r requirements.txt; fi
      - run: querylane-tui validate --code-only
      - run: querylane-tui test
