# From the root of the checkout: docker build -f scripts/Dockerfile -t wireloop .
FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

FROM debian:trixie-slim
RUN useradd --uid 10001 --home-dir /var/lib/wireloop --no-create-home --shell /usr/sbin/nologin wireloop \
    && install -d -o wireloop -g wireloop /var/lib/wireloop
COPY --from=build /installed/bin/wireloop /usr/local/bin/wireloop
COPY --chmod=755 scripts/docker-entrypoint /usr/local/bin/docker-entrypoint

USER 10001
WORKDIR /var/lib/wireloop
VOLUME /var/lib/wireloop
# OpenWire, STOMP, STOMP over WebSocket, and the admin port.
EXPOSE 61616 61613 61614 1883 5672 8161
# Bash can speak this much HTTP, which saves the image a client.
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m \
    CMD ["bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/8161 && printf 'GET /health/ready HTTP/1.1\\r\\nHost: localhost\\r\\nConnection: close\\r\\n\\r\\n' >&3 && head -n 1 <&3 | grep -q ' 200 '"]
ENTRYPOINT ["docker-entrypoint"]
