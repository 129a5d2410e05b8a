# Load the release's image first:  docker load --input selftest-slim-0.4.0-x86_64.oci.tar
# With buildah or podman, name the file instead:  --build-arg SELFTEST=oci-archive:selftest-slim-0.4.0-x86_64.oci.tar
ARG SELFTEST=selftest-slim:0.4.0
# Your own image goes here.
ARG BASE=nvidia/cuda:13.0.1-base-ubuntu22.04

FROM ${SELFTEST} AS selftest

FROM ${BASE}
COPY --from=selftest /selftest /usr/local/bin/selftest
COPY --from=selftest /licences /usr/local/share/doc/selftest/licences
# For a first roll-out, run with SELFTEST_TOLERATE=all, which only observes.
ENTRYPOINT ["/usr/local/bin/selftest", "--"]
CMD ["nvidia-smi"]
