# Builds the engine for RTX 20 to RTX 50, as a folder that `localagent engine install --from` takes.
# THIS WORKFLOW HAS NEVER RUN. actionlint has checked it.
name: cuda

on:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  UV_REQUIREMENT: uv==0.13.15
  TOOLKIT: cuda-version=13.0 cuda-nvcc cuda-cudart-dev cuda-nvml-dev libcublas-dev ninja

jobs:
  engine:
    strategy:
      fail-fast: false
      matrix:
        # A library asks for the glibc that it was built with, so Linux is the oldest runner.
        runner: [ubuntu-22.04, windows-2022]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Fetch NVIDIA's runtime and cuBLAS
        run: |
          python -m pip install "$UV_REQUIREMENT"
          python -m pip download --no-deps --dest dist/cuda nvidia-cuda-runtime==13.0.96 nvidia-cublas==13.1.0.3
      - name: Build on Linux
        if: runner.os == 'Linux'
        run: |
          read -ra packages <<<"$TOOLKIT cuda-driver-dev"
          "$CONDA/bin/conda" create --yes --prefix "$RUNNER_TEMP/cuda" --override-channels -c conda-forge "${packages[@]}"
          export PATH=$RUNNER_TEMP/cuda/bin:$PATH CUDAHOSTCXX=/usr/bin/g++
          uv run --locked --only-group release python -m installer.release engine --cuda
      - name: Build on Windows
        if: runner.os == 'Windows'
        shell: cmd
        env:
          CMAKE_GENERATOR: Ninja
        run: |
          "%CONDA%\Scripts\conda.exe" create --yes --prefix "%RUNNER_TEMP%\cuda" --override-channels -c conda-forge %TOOLKIT% || exit /b
          call "%ProgramFiles%\Microsoft Visual Studio\2022\Enterprise\VC\Auxiliary\Build\vcvars64.bat" || exit /b
          set "PATH=%RUNNER_TEMP%\cuda\Library\bin;%PATH%"
          uv run --locked --only-group release python -m installer.release engine --cuda
      - uses: actions/upload-artifact@v7
        with:
          name: engine-cuda-${{ runner.os }}
          path: dist/cuda
          compression-level: 0
          if-no-files-found: error
