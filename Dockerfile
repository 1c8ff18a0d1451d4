# The image holds the binary, the libraries that it links and the CA certificates: no shell.
# Both bases must be of the same Debian release.
ARG RUST_IMAGE=rust:1.95-bookworm
ARG DEBIAN_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,id=etl-cargo,target=/cache,sharing=locked \
    CARGO_HOME=/cache/home cargo build --release --locked --target-dir /cache/target \
    && cp /cache/target/release/etl /etl

# Each package's record goes to status.d, where vulnerability scanners look for it.
FROM ${DEBIAN_IMAGE} AS system
WORKDIR /packages
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && apt-get download libc6 libgcc-s1 libssl3 zlib1g \
    && mkdir -p /system/var/lib/dpkg/status.d /system/etc/ssl/certs /system/etc/etl /system/usr/lib/ssl \
    && for package in *.deb; do \
         dpkg-deb --extract "$package" /system \
         && dpkg-deb --field "$package" >"/system/var/lib/dpkg/status.d/${package%%_*}" || exit; \
       done \
    && rm -r /system/usr/lib/*/gconv \
    && cp /etc/os-release /system/etc/ \
    && cp /etc/ssl/certs/ca-certificates.crt /system/etc/ssl/certs/ \
    && ln -s /etc/ssl/certs /system/usr/lib/ssl/certs \
    && ln -s /etc/ssl/certs/ca-certificates.crt /system/usr/lib/ssl/cert.pem \
    && echo 'etl:x:10001:10001::/etc/etl:/sbin/nologin' >/system/etc/passwd \
    && echo 'etl:x:10001:' >/system/etc/group

FROM scratch
COPY --from=system /system /
COPY --from=build /etl /usr/local/bin/etl
ENV PATH=/usr/local/bin
ENV ETL__HTTP__LISTEN=0.0.0.0:9600
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /etc/etl
EXPOSE 9600
# Fails only if the process itself is wedged. A restart would not mend an outage of Redis or Kafka.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["etl", "status", "--health"]
ENTRYPOINT ["etl"]
CMD ["run", "--watch", "/etc/etl/pipeline.yaml"]
