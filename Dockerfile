FROM rust:1.95-slim-bookworm AS build
WORKDIR /build
# Cargo reads every target and member that the manifest names, although it builds only one.
COPY . .
RUN cargo build --release --locked --bin armcache
# The binary, the libraries that it links and the public roots. There is no shell.
RUN set -eu; \
    install -D --strip target/release/armcache root/usr/local/bin/armcache; \
    for library in $(ldd target/release/armcache | grep -o '/[^ ]*'); do install -D "$library" "root$library"; done; \
    install -D -m 644 /etc/ssl/certs/ca-certificates.crt root/etc/ssl/certs/ca-certificates.crt; \
    install -D -m 644 deploy/container.toml root/etc/armcache/config.toml; \
    install -D -m 644 LICENSE root/usr/share/doc/armcache/LICENSE; \
    echo 'hosts: files dns' > root/etc/nsswitch.conf; \
    mkdir state

FROM scratch
COPY --from=build /build/root /
COPY --from=build --chown=65532:65532 /build/state /var/lib/armcache
# Not ARMCACHE_LISTEN or ARMCACHE_STATE_DIR, which would override a mounted config file.
ENV ARMCACHE_CONFIG=/etc/armcache/config.toml XDG_STATE_HOME=/var/lib PATH=/usr/local/bin
USER 65532:65532
VOLUME /var/lib/armcache
EXPOSE 8443 9464
ENTRYPOINT ["armcache"]
CMD ["serve"]
