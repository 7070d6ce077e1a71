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
    container: python:3.14 # as .python-version; .ci/run installs Debian's Chromium, which needs root
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: bash .ci/run
