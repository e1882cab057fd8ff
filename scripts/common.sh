# Sourced by the other scripts: finds or installs the tools that they need, and moves to the repository's root.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/millrace
venv=$cache/venv   # What the tests and checkers need.
tools=$cache/tools # Build tools that the system lacks.
PATH=$tools/bin:$PATH
if ! command -v nvcc >/dev/null && [[ -x /usr/local/cuda/bin/nvcc ]]; then PATH=$PATH:/usr/local/cuda/bin; fi

step() { printf '\n== %s (at %d:%02d)\n' "$1" $((SECONDS / 60)) $((SECONDS % 60)) >&2; }

missing_packages=()

# need PACKAGE CHECK...: notes Debian's PACKAGE as missing unless the command CHECK succeeds.
need() { "${@:2}" >/dev/null 2>&1 || missing_packages+=("$1"); }
has_header() { c++ -E -x c++ - <<<"#include <$1>"; }

# The one step that may need root, and only if something is missing.
install_missing_packages() {
  ((${#missing_packages[@]})) || return 0
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  if ! command -v apt-get >/dev/null || ! command -v "${as_root[0]:-true}" >/dev/null; then
    echo "Install these Debian packages, or your system's equivalents, and run this again: ${missing_packages[*]}" >&2
    exit 1
  fi
  step "Installing ${missing_packages[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing_packages[@]}"
  missing_packages=()
}

make_venv() {
  "$1/bin/python" -m pip --version >/dev/null 2>&1 && return
  need python3-venv python3 -c 'import ensurepip'
  install_missing_packages
  python3 -m venv --clear "$1"
}

install_tools() {
  make_venv "$tools"
  "$tools/bin/python" -m pip install --quiet "$@"
  hash -r
}

set_up_build() {
  need g++ command -v c++
  need python3 command -v python3
  need libcurl4-openssl-dev has_header curl/curl.h
  need ca-certificates test -d /etc/ssl/certs -o -d /etc/pki/tls
  install_missing_packages
  # The presets need CMake 3.25; an older one cannot list them.
  cmake --list-presets >/dev/null 2>&1 || install_tools cmake
  command -v ninja >/dev/null || install_tools ninja
}

set_up_python() {
  make_venv "$venv"
  cat tests/requirements*.txt | cmp -s - "$venv/requirements.txt" && return
  step "Installing the tests' Python packages into $venv"
  [[ -x $venv/bin/uv ]] || "$venv/bin/python" -m pip install --quiet uv
  "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" --compile-bytecode --requirement tests/requirements.txt
  "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" --no-deps --requirement tests/requirements-bare.txt
  cat tests/requirements*.txt >"$venv/requirements.txt"
}

# The GGUF tests compare against llama.cpp's programs, and say so if they have to go without.
set_up_llama_cpp() {
  PATH=$PATH:$cache/llama.cpp/bin
  if command -v llama-quantize >/dev/null || ! command -v micromamba >/dev/null; then return; fi
  step "Installing llama.cpp into $cache/llama.cpp"
  micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$cache/llama.cpp" 'llama.cpp=9222=cpu*'
}

set_up_tests() {
  need libgtest-dev has_header gtest/gtest.h
  need bubblewrap command -v bwrap
  need python3 test -x /usr/bin/python3 -o -x /usr/local/bin/python3 # The one that HumanEval's sandbox sees.
  set_up_build
  set_up_python
}

# Those of the cards that are here, or else the H100's.
card_architectures() {
  local found
  found=$({ nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true; } |
    sed -nE 's/^9\.0$/90a-real/p; s/^(8|[0-9]{2})\.([0-9])$/\1\2-real/p' | sort -u | paste -sd ';')
  echo "${found:-90a-real}"
}

# build PRESET [TARGET]. A CUDA kernel can take 4 GiB to compile, so memory bounds the jobs as well as cores.
build() {
  local by_memory jobs
  by_memory=$(awk '/^MemTotal/ { print int($2 / 4194304) }' /proc/meminfo)
  jobs=$(nproc)
  ((by_memory >= jobs)) || jobs=$((by_memory > 0 ? by_memory : 1))
  step "Building the $1 preset"
  local card=()
  [[ $1 != test && $1 != dev ]] || card=("-DCMAKE_CUDA_ARCHITECTURES=$(card_architectures)")
  cmake --preset "$1" --log-level WARNING "${card[@]}"
  cmake --build --preset "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}" --target "${2:-all}"
}

# run_tests PRESET [PYTEST ARGUMENTS...]. Both suites run even if the first fails.
run_tests() {
  local status=0
  step "C++ tests ($1)"
  ctest --preset "$1" --parallel "${CTEST_PARALLEL_LEVEL:-2}" || status=$?
  set_up_llama_cpp
  step "Python tests ($1)"
  MILLRACE_BUILD=build/$1 "$venv/bin/python" -m pytest -q --numprocesses=2 "${@:2}" || status=$?
  return "$status"
}
