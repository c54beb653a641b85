#!/usr/bin/env bash
# Install onnx-inspector beside onnxruntime-openvino, first with the README's safe commands and then with a plain
# `pip install`, which overwrites that build. The error must then give commands that bring the provider back.
set -euo pipefail
cd "$(dirname "$0")/../.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"${PYTHON:-python3}" -m venv "$scratch/venv"
python="$scratch/venv/bin/python"
export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_COMPILE=0
"$python" -m pip install onnxruntime-openvino

compare_on_the_provider() {
  "$python" -c 'import onnx, sys, tests.samples; onnx.save(tests.samples.dense(), sys.argv[1])' "$scratch/net.onnx"
  "$scratch/venv/bin/onnx-inspector" compare "$scratch/net.onnx" "$scratch/net.onnx" \
    --quiet --provider OpenVINOExecutionProvider
}

echo "The safe commands keep the provider:"
"$python" -m pip install -r requirements-no-runtime.txt
"$python" -m pip install --no-deps .
compare_on_the_provider

echo "A plain install loses it, and the error says so:"
"$python" -m pip install .
if compare_on_the_provider 2>"$scratch/error"; then
  echo "The provider still works, so this test no longer shows anything." >&2
  exit 1
fi
cat "$scratch/error"
grep --quiet "has overwritten its files" "$scratch/error"

echo "The commands in that error bring it back:"
grep --fixed-strings "$python -m pip " "$scratch/error" | bash -e
compare_on_the_provider
