# docker build -t headrace .
# On DAQIRI's image: --build-arg BASE=daqiri:local --build-arg daqiri_ROOT=/opt/daqiri
# BASE needs glibc 2.28 and bash. Everything else comes from conda-forge, for x86-64 or arm64.
ARG BASE=ubuntu:24.04
ARG MICROMAMBA=mambaorg/micromamba:2

FROM ${MICROMAMBA} AS micromamba

FROM ${BASE} AS build
COPY --from=micromamba /bin/micromamba /usr/local/bin/
COPY --from=micromamba /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
ARG daqiri_ROOT=
WORKDIR /src
COPY . .
# The bundle leaves CUDA's runtime and cuFFT to its host, which is this image.
RUN ./dev bundle \
    && cp -L .env/lib/libcudart.so.13 .env/lib/libcufft.so.12 build/bundle/lib \
    && rm -r build/bundle/tests build/bundle/bin/headrace_*tests build/bundle/*/*compat_*

FROM ${BASE}
COPY --from=build /src/build/bundle /opt/headrace
ENV PATH=/opt/headrace/bin:$PATH \
    PYTHONPATH=/opt/headrace/python${PYTHONPATH:+:$PYTHONPATH} \
    RDMAV_DRIVERS=mlx5:efa \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["headrace"]
CMD ["--help"]
