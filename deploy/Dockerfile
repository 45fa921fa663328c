# From the repository's root: docker build -f deploy/Dockerfile -t phaseline .

# Debian with Rust and a C compiler.
ARG BUILD_IMAGE=rust:1.95-bookworm
# Nothing, or an image whose glibc is as new as the builder's.
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
ARG PROFILE=release
WORKDIR /src
COPY . .
# Cargo goes by files' times, and would take an older source for the one that it has in the cache.
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    find . -path ./target -prune -o -type f -exec touch {} + \
    && cargo install --locked --no-track --path cli --profile "$PROFILE" --root /app/usr/local \
    && strip /app/usr/local/bin/phaseline

# A new volume takes its owner from the folder that it is mounted on.
RUN install -d -m 1777 /app/tmp \
    && install -d -o 65532 -g 65532 /app/home/phaseline /app/var/lib/phaseline \
    && install -D -m 644 LICENSE /app/usr/share/doc/phaseline/LICENSE \
    && install -D -m 644 -t /app/etc/ssl/certs /etc/ssl/certs/ca-certificates.crt

# An empty base gets the libraries that the binary loads, their licences, and package records for vulnerability scanners.
ARG RUNTIME_IMAGE
RUN [ "$RUNTIME_IMAGE" = scratch ] || exit 0; \
    mkdir -p /app/var/lib/dpkg/status.d \
    && ldd /app/usr/local/bin/phaseline | grep -o '/[^ ]*' | xargs cp -L --parents -t /app /etc/os-release \
    && for package in libc6 libgcc-s1; do \
        cp -L --parents "/usr/share/doc/$package/copyright" /app \
        && dpkg-query --status "$package" >"/app/var/lib/dpkg/status.d/$package" || exit; \
    done \
    && echo 'hosts: files dns' >/app/etc/nsswitch.conf \
    && echo 'phaseline:x:65532:65532::/home/phaseline:/sbin/nologin' >/app/etc/passwd \
    && echo 'phaseline:x:65532:' >/app/etc/group

FROM ${RUNTIME_IMAGE}
COPY --from=build /app /
# State goes under /tmp, so that one volume is enough for a read-only root, and any user can write it.
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/home/phaseline PHASELINE_HOME=/tmp/phaseline
USER 65532:65532
WORKDIR /home/phaseline
EXPOSE 7450 7451
ENTRYPOINT ["phaseline"]
CMD ["--help"]
