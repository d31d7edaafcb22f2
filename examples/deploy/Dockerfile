# One image for Ray's head, its GPU workers and the tuner command. Build it from the top of the checkout:
#   docker build -f examples/deploy/Dockerfile -t variant-tuner:0.1.0 .
# CUDA comes with torch and the "cuda" extra. A node needs only NVIDIA's driver, version 580 or later.
FROM python:3.12-slim-bookworm

# g++ builds the CPU kernels and is nvcc's host compiler. Some of KubeRay's probes call wget.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends g++ wget && rm -rf /var/lib/apt/lists/*

WORKDIR /src
COPY pyproject.toml README.md ./
COPY tuner tuner
COPY service service
COPY store store
COPY variants variants
# The probes ask Ray's HTTP agent, which only ray[default] has. Ray's version is also in kuberay.yaml.
# There is no virtual environment, because KubeRay may start Ray in a login shell, which resets $PATH.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[cuda,service]" "ray[default]==2.61.0"

RUN useradd --create-home --uid 1000 tuner && install -d -o tuner /store
USER 1000
WORKDIR /home/tuner
ENV TUNER_STORE=/store RAY_USAGE_STATS_ENABLED=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Some providers of Kubernetes mount the driver's libraries here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
CMD ["tuner", "doctor"]
