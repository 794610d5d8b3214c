name: CI
on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 5 * * 1" # New releases of the dependencies arrive without a commit.
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      # The reference data are not in the repository, and with CI set their absence is a failure.
      - run: env -u CI .ci/run
  install:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - { form: wheel, installer: lowest }
          - { form: sdist, installer: pip }
          - { form: git, installer: newest }
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: .ci/install ${{ matrix.form }} ${{ matrix.installer }}
