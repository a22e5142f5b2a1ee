#!/usr/bin/env bash
# Tests and measures target cuda on a machine with a GPU and no network. docs/cuda.md says what that machine needs.
#   bench/on_gpu.sh pack                        after ./dev cuda: makes build/gpu, to be copied there
#   build/gpu/bench/on_gpu.sh [STAGE]...        there: kernels, bench, tests, sanitizer; by default all
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."
readonly python="${PYTHON:-python3}"
readonly gpu_tests=(bin/test_backends --gtest_filter='On/Cuda.*/gpu')
# After a bad access, CUDA fails every later call of the process.
readonly python_tests=("$python" -m pytest tests/python/test_cuda.py --maxfail=20 --tb=short)

pack() {
  local tree=build/gpu
  grep -q '^FRACTILE_CUDA:BOOL=ON' build/CMakeCache.txt || { echo "run ./dev cuda first" >&2 && exit 2; }
  rm -rf "$tree"
  mkdir -p "$tree"/{bin,lib}
  git ls-files --cached --others --exclude-standard bench include python tests/python pyproject.toml | xargs cp --parents -t "$tree"
  cp build/python/fractile/_core*.so "$tree/python/fractile"
  cp build/tests/test_backends "$tree/bin"
  # The system's and NVIDIA's libraries are the other machine's own.
  ldd build/python/fractile/_core*.so build/tests/test_backends |
    awk '$3 ~ /^\// && $1 !~ /^lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|cublas.*|cudnn.*)\.so/ {print $3}' | sort -u | xargs cp -L -t "$tree/lib"
  ldd build/tests/test_backends | awk '$1 ~ /^lib(cublas|cudnn)/ {print $3}' | xargs dirname | sort -u >"$tree/built_with"
  strip "$tree"/bin/* "$tree"/lib/libfractile*
  du -sh "$tree"
}

# The packed module is for one version of Python.
build_module() {
  local nanobind headers
  nanobind="$("$python" -c 'import nanobind; print(nanobind.__path__[0])')"
  headers="$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')"
  printf '%s\0' "$nanobind/src/nb_combined.cpp" python/bindings/*.cpp |
    xargs -0 -n 1 -P "$(nproc)" "${CXX:-g++}" -c -std=c++20 -O1 -fPIC -fvisibility=hidden -fno-strict-aliasing \
      -DNB_DOMAIN=fractile -Iinclude -I"$nanobind/include" -I"$nanobind/ext/robin_map/include" -I"$headers"
  "${CXX:-g++}" -shared ./*.o lib/libfractile.so.* -o "$1"
}

nvidia_libraries() { ldd bin/test_backends | grep -E 'libcublas|libcudnn'; }

set_up() {
  [[ -x bin/test_backends ]] || { echo "run the copy of this script that 'pack' puts in build/gpu" >&2 && exit 2; }
  local wheels module trial
  LD_LIBRARY_PATH="$PWD/lib:$(paste -sd: built_with)${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
  export LD_LIBRARY_PATH
  # A wheel's libraries may be older, so they serve only a machine that has no others.
  if [[ "$(nvidia_libraries)" == *"not found"* ]]; then
    wheels="$("$python" -c 'import glob, sysconfig; print(*glob.glob(sysconfig.get_path("purelib") + "/nvidia/*/lib"), sep=":")')"
    LD_LIBRARY_PATH+="${wheels:+:$wheels}"
  fi
  nvidia_libraries
  # Here a skipped test must not pass for a good one.
  trial="$(bin/test_backends --gtest_filter=On/Cuda.Movement/gpu)" || true
  [[ "$trial" == *"[       OK ]"* ]] || { echo "$trial" >&2 && exit 1; }
  export PYTHONPATH="$PWD/python" HF_HUB_OFFLINE=1 ORT_DISABLE_TELEMETRY=1
  module="python/fractile/_core$("$python" -c 'import sysconfig; print(sysconfig.get_config_var("EXT_SUFFIX"))')"
  [[ -f "$module" ]] || build_module "$module"
}

# Fractile checks the status of each of its own calls. The libraries make others that are meant to fail.
sanitize() { compute-sanitizer --error-exitcode 1 --report-api-errors no "$@"; }

stage() {
  case "$1" in
    kernels) "${gpu_tests[@]}" ;;
    tests) "${python_tests[@]}" ;;
    sanitizer)
      sanitize "${gpu_tests[@]}" || return
      # Only the kernels that have teams share memory or wait for each other.
      for tool in racecheck synccheck; do
        sanitize --tool "$tool" --kernel-name kns=run_lines "${gpu_tests[@]}" || return
      done
      sanitize "${python_tests[@]}" -k 'not onnx_suite and not random_graph'
      ;;
    # PyTorch will share Fractile's cuBLASLt, so it must take the cuBLAS that goes with that.
    bench) LD_PRELOAD="$(nvidia_libraries | awk '/cublasLt/ {sub(/cublasLt/, "cublas", $3); print $3}')" "$python" -m bench.gpu ;;
    *) echo "there is no stage $1" >&2 && false ;;
  esac
}

if [[ "${1:-}" == pack ]]; then
  pack
  exit
fi
set_up
(($#)) || set -- kernels bench tests sanitizer
failed=()
for name in "$@"; do
  echo "== $name"
  SECONDS=0
  stage "$name" || failed+=("$name")
  echo "== $name took $SECONDS s"
done
((${#failed[@]} == 0)) || { echo "failed: ${failed[*]}" >&2 && exit 1; }
