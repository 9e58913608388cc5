#!/usr/bin/env bash
# Starts MinIO, HDFS and Alluxio on this machine, and runs the notebook in data/. With a command, such as `jupyter lab`, it runs
# that instead. The stores end with it. They need Linux, Maven, npm and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/environment.sh alluxio==0.1.4
tests/stores/stores check
tests/stores/stores install
exec 3< <(exec tests/stores/stores run minio hdfs alluxio)
stores=$!
trap 'kill $stores' EXIT
read -r <&3
export AWS_ACCESS_KEY_ID=tester AWS_SECRET_ACCESS_KEY=test-secret-key K8STRAIN_BACKEND=local
[ $# != 0 ] || set -- k8strain run notebooks/data/three-stores.ipynb
"$@"
