# From the root of a clone: micromamba create -f environment.yml (or conda env create -f environment.yml)
name: onnx-inspector
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[torch]
