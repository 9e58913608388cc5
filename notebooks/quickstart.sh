#!/usr/bin/env bash
# Installs sos-k8strain, PyTorch and scikit-learn into .venv, and runs quickstart.ipynb on this machine.
set -euo pipefail
cd "$(dirname "$0")/.."
[ -x .venv/bin/k8strain ] || echo "Installing into .venv. PyTorch is large, so the first time takes a few minutes." >&2
source .ci/environment.sh
K8STRAIN_BACKEND=local exec k8strain run notebooks/quickstart.ipynb
