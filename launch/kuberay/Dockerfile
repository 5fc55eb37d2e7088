# From the repository's root: docker build -f launch/kuberay/Dockerfile -t IMAGE .
FROM python:3.11-slim

# KubeRay's probes use wget, and train.compile a compiler.
RUN apt-get update && apt-get install -y --no-install-recommends g++ wget && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md /source/
COPY ctrdist /source/ctrdist
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[cuda]' 'ray[default]'

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
# Unless it finds this file in its home, Ray asks cloud metadata addresses where it runs.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled: NVIDIA_DRIVER_CAPABILITIES=compute,utility
