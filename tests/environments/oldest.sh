#!/usr/bin/env bash
# Build the oldest supported environment in the given folder, and fail if installing onnx-inspector changes any of it.
set -euo pipefail
prefix=$(realpath -m "$1")
cd "$(dirname "$0")/../.."

conda=$(command -v micromamba || command -v mamba || command -v conda) || {
  echo "This needs micromamba, mamba or conda on PATH: conda-forge has the CPU build of PyTorch 2.5." >&2
  exit 1
}
[ -d "$prefix/conda-meta" ] && action=install || action=create
"$conda" $action --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
  python=3.10 'pytorch=2.5.1=cpu_generic*' numpy=1.26.4 pip
pip=("$prefix/bin/python" -m pip --disable-pip-version-check)
"${pip[@]}" install --quiet --requirement tests/environments/oldest.txt

before=$("${pip[@]}" list --format=freeze --exclude onnx-inspector)
"${pip[@]}" install --quiet --editable '.[torch]'
if grep --line-regexp --fixed-strings --invert-match --file <("${pip[@]}" list --format=freeze) <<<"$before"; then
  echo "Installing onnx-inspector replaced the packages above." >&2
  exit 1
fi
