# The image for kuberay.yaml. It has not been built. From the root of a checkout:
#   docker build -f examples/clusters/Dockerfile -t REGISTRY/rollyard .
FROM python:3.11-bookworm
RUN apt-get update && apt-get install -y libegl1 libgl1 libgl1-mesa-dri && rm -r /var/lib/apt/lists
COPY . /rollyard
RUN pip install --no-cache-dir -c /rollyard/constraints.txt /rollyard
# Without this file, Ray's head queries cloud metadata addresses.
RUN echo '{}' > /root/ray_bootstrap_config.yaml
