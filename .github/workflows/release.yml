# A tag vX.Y.Z publishes the image for amd64 and arm64, the binaries and the chart.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  names:
    runs-on: ubuntu-24.04
    outputs:
      image: ${{ steps.names.outputs.image }}
      version: ${{ steps.names.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - id: names
        name: Check that the tag, the crate and the chart agree
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version = \"$version\"" Cargo.toml
          grep -Fx "version: $version" manifests/chart/Chart.yaml
          grep -Fx "appVersion: \"$version\"" manifests/chart/Chart.yaml
          printf '%s\n' "version=$version" "image=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"

  build:
    needs: [ci, names]
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        # The oldest runners, so that the binaries need no recent C library.
        include:
          - {arch: amd64, runner: ubuntu-22.04}
          - {arch: arm64, runner: ubuntu-22.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
      GH_TOKEN: ${{ github.token }}
      IMAGE: ${{ needs.names.outputs.image }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the binary
        run: |
          rustup toolchain install 1.100 --profile minimal
          cargo +1.100 build --release --locked
          mkdir -p dist archive
          cp target/release/chownwatch LICENSE README.md archive
          ln -s chownwatch archive/kubectl-chownwatch
          tar -czf "dist/chownwatch-$VERSION-linux-$ARCH.tar.gz" -C archive .
      - name: Build and push the image
        run: |
          docker build --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --tag "$IMAGE:$VERSION-$ARCH" .
          docker run --rm "$IMAGE:$VERSION-$ARCH" --version
          docker run --rm --entrypoint journalctl "$IMAGE:$VERSION-$ARCH" --version
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$IMAGE:$VERSION-$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist

  publish:
    needs: [names, build]
    permissions:
      contents: write
      packages: write
    runs-on: ubuntu-24.04
    env:
      GH_TOKEN: ${{ github.token }}
      IMAGE: ${{ needs.names.outputs.image }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Join the images under one tag
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
      - name: Point the chart and the plain YAML at it, and push the chart
        run: |
          PATH=$(tests/lab/fetch helm):$PATH
          sed -i "/No image is published/d; s|localhost/chownwatch|$IMAGE|" manifests/chart/values.yaml
          sed -i "s|docs/runbooks.md$|$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/v$VERSION/&|" manifests/chart/values.yaml
          make manifests
          cp manifests/chownwatch.yaml dist
          helm package manifests/chart --destination dist
          helm push "dist/chownwatch-$VERSION.tgz" "oci://${IMAGE%/*}/charts"
      - name: Create the release
        working-directory: dist
        run: |
          sha256sum -- * >../SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./* ../SHA256SUMS
