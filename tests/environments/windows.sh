#!/usr/bin/env bash
# Run Windows builds of Python and the packages under Wine: windows.sh FOLDER PYTHON_ARGUMENTS...
# The first call builds the environment in the folder. It needs wine and micromamba on PATH.
set -euo pipefail
folder=$(realpath -m "$1")
shift
cd "$(dirname "$0")/../.."

export WINEPREFIX="$folder/wine" WINEDEBUG=-all
export KMP_AFFINITY=disabled # PyTorch's OpenMP would ask for the NUMA layout, which Wine does not give
# Wine's own C runtime lacks functions that numpy needs, so use the one that comes with Python. The C++ runtime must
# come from there too: Wine's has another layout of FILE, and overwrites the lock of stderr when onnxruntime prints to
# it. Graphviz takes that lock, and would crash.
export WINEDLLOVERRIDES='ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b;mscoree,mshtml,winedbg.exe='

if [ ! -e "$folder/built" ]; then
  mkdir -p "$folder"
  [ -e "$folder/python" ] || micromamba create --quiet --yes --prefix "$folder/python" --platform win-64 \
    --override-channels --channel conda-forge python=3.11
  install=("${PYTHON:-python3}" -m pip install --quiet --no-compile --target "$folder/python/Lib/site-packages" --upgrade
    --platform win_amd64 --python-version 3.11 --only-binary :all: --constraint constraints.txt)
  # pip reads environment markers for this system. It would add CUDA to PyTorch, and leave out colorama and tzdata.
  "${install[@]}" --no-deps torch
  "${install[@]}" --requirement requirements-no-runtime.txt onnxruntime colorama tzdata \
    filelock fsspec networkx sympy onnxscript hypothesis onnxsim onnxslim pytest
  wine winecfg -v win10
  touch "$folder/built"
fi

export WINEPATH="$folder/python;$folder/python/Library/bin" PYTHONPATH="Z:$PWD" PYTHONDONTWRITEBYTECODE=
# Python cannot start on a Unix file or terminal as its standard stream, but it can on a pipe.
true | wine "$folder/python/python.exe" "$@" 2>&1 | cat
