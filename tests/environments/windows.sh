#!/usr/bin/env bash
# Run Windows builds of Python and the packages under Wine: windows.sh FOLDER PYTHON_ARGUMENTS...
# The first call builds the environment in the folder. It needs wine and micromamba on PATH.
set -euo pipefail
folder=$(realpath -m "$1")
shift
cd "$(dirname "$0")/../.."

export WINEPREFIX="$folder/wine" WINEDEBUG=-all
# Wine's own C runtime lacks functions that numpy needs, so use the one that comes with Python.
export WINEDLLOVERRIDES='ucrtbase=n,b;mscoree,mshtml='

if [ ! -e "$folder/built" ]; then
  mkdir -p "$folder"
  [ -e "$folder/python" ] || micromamba create --quiet --yes --prefix "$folder/python" --platform win-64 --channel conda-forge python=3.11
  install=("${PYTHON:-python3}" -m pip install --quiet --target "$folder/python/Lib/site-packages" --upgrade
    --platform win_amd64 --python-version 3.11 --only-binary :all: --constraint constraints.txt)
  # pip reads environment markers for this system. It would add CUDA to PyTorch, and leave out colorama and tzdata.
  "${install[@]}" --no-deps torch
  "${install[@]}" --requirement requirements-no-runtime.txt onnxruntime colorama tzdata \
    filelock fsspec networkx sympy onnxscript hypothesis onnxsim onnxslim pytest
  wine winecfg -v win10
  touch "$folder/built"
fi

export WINEPATH="$folder/python;$folder/python/Library/bin" PYTHONPATH=.
# Python cannot start on a Unix file or terminal as its standard stream, but it can on a pipe.
true | wine "$folder/python/python.exe" "$@" 2>&1 | cat
