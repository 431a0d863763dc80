# Rollyard on Ray's cluster launcher, for machines that you reach by SSH. This has not been run on
# a real installation. From the root of a checkout:
#
#   ray up examples/clusters/launcher.yaml          # this also hands out the token
#   ray dashboard examples/clusters/launcher.yaml &
#   rollyard job submit arm-reach --address http://127.0.0.1:8265
#
# The launcher ends every Ray on these machines when it starts or stops the cluster.
cluster_name: rollyard
auth_mode: token
provider:
  type: local
  head_ip: HEAD_HOST
  worker_ips: [WORKER_HOST_1, WORKER_HOST_2]
auth:
  ssh_user: USER
file_mounts:
  ~/rollyard: .
rsync_exclude: ["**/.git", "**/.venv*", "**/runs"]
setup_commands:
  - python3.11 -m venv ~/rollyard-venv
  - ~/rollyard-venv/bin/pip install -q -c ~/rollyard/constraints.txt ~/rollyard
head_start_ray_commands:
  - . ~/rollyard-venv/bin/activate && ray stop
  - >-
    . ~/rollyard-venv/bin/activate && ray start --head --port=6379 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - . ~/rollyard-venv/bin/activate && ray stop
  - . ~/rollyard-venv/bin/activate && ray start --address=$RAY_HEAD_IP:6379
