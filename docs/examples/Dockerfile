# From the project's root:  docker build -f docs/examples/Dockerfile -t guarded .
# The file asks for the glibc that built it, so build on the oldest that you deploy to. This one has 2.31.
FROM nvidia/cuda:12.8.1-devel-ubuntu20.04 AS build
COPY . /selftest
RUN /selftest/build.sh

# Your own image goes here.
FROM nvidia/cuda:12.8.1-base-ubuntu22.04
COPY --from=build /selftest/build/selftest /usr/local/bin/selftest
# For a first roll-out, run with SELFTEST_TOLERATE=all, which only observes.
ENTRYPOINT ["/usr/local/bin/selftest", "--"]
CMD ["nvidia-smi"]
