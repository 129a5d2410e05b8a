# A tag such as v0.4.0 builds the release for both kinds of CPU, attests its files and publishes them.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # Its CUDA and NCCL have code for every GPU from Turing to Blackwell.
    container: nvidia/cuda:13.0.1-devel-ubuntu22.04
    timeout-minutes: 90
    steps:
      - name: Install what packaging needs
        run: apt-get update && apt-get install --yes --no-install-recommends python3 rpm
        env:
          DEBIAN_FRONTEND: noninteractive
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: ./build.sh package
      - name: Check that the tag is the version
        run: test -f "build/package/selftest-${GITHUB_REF_NAME#v}-$(uname -m)"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: build/package
          compression-level: 0
          if-no-files-found: error
          retention-days: 1

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      attestations: write
      contents: write
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: built
      - name: Join the two lists of sums, and check the files against them
        run: |
          mkdir release
          mv built/*/selftest* release
          sort --key 2 built/*/SHA256SUMS >release/SHA256SUMS
          cd release && sha256sum --check SHA256SUMS
      - uses: actions/attest-build-provenance@v3
        with:
          subject-path: release/*
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See CHANGELOG.md." release/*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
