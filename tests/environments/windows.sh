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
  micromamba create --quiet --yes --prefix "$folder/python" --platform win-64 --channel conda-forge python=3.11
  "${PYTHON:-python3}" -m pip install --quiet --disable-pip-version-check --upgrade --target "$folder/python/Lib/site-packages" \
    --platform win_amd64 --python-version 3.11 --only-binary :all: --constraint constraints.txt \
    --requirement requirements-no-runtime.txt onnxruntime torch onnxscript hypothesis pytest onnxsim onnxslim \
    colorama tzdata # pip judges markers by this system, and so leaves out what only Windows needs
  wine winecfg -v win10
  touch "$folder/built"
fi

export WINEPATH="$folder/python;$folder/python/Library/bin" PYTHONPATH=.
# Python cannot start on a Unix file or terminal as its standard stream, but it can on a pipe.
true | wine "$folder/python/python.exe" "$@" 2>&1 | cat
