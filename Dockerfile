# The agent's image: chownwatch, journalctl and the libraries that they load. It has no shell.

# Any image with cargo and a C compiler, whose C library is no newer than JOURNAL_IMAGE's.
# If it already holds /chownwatch, that binary is used.
ARG BUILD_IMAGE=docker.io/library/rust:1.100-trixie
# A journalctl older than the node's journald may see no entries, so keep this one current.
ARG JOURNAL_IMAGE=docker.io/library/debian:trixie-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN [ -e /chownwatch ] || { cargo build --release --locked && mv target/release/chownwatch / && rm -r target; }

FROM ${JOURNAL_IMAGE} AS root
RUN command -v journalctl || { apt-get update && apt-get install --yes --no-install-recommends systemd; }
COPY --from=build /chownwatch /image/usr/bin/
# journalctl opens the decompressors only when it needs them, so ldd does not list them.
RUN set -eu; cd /image; \
    mkdir usr/lib; ln -s usr/lib lib; ln -s usr/lib lib64; \
    cp "$(command -v journalctl)" usr/bin/; \
    for name in liblz4.so.1 liblzma.so.5 libzstd.so.1; do cp "/usr/lib/$(uname -m)-linux-gnu/$name" usr/lib/; done; \
    ldd usr/bin/* usr/lib/* | sed -n 's|.*\s\(/\S*\) (0x.*|\1|p' | sort -u | xargs cp -t usr/lib

FROM scratch
LABEL org.opencontainers.image.title="chownwatch" \
      org.opencontainers.image.description="Times, forecasts and helps remove the kubelet's fsGroup chown" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=root /image/ /
ENV PATH=/usr/bin
EXPOSE 9747
ENTRYPOINT ["/usr/bin/chownwatch"]
CMD ["agent"]
