#!/usr/bin/env bash
# From Linux on x86-64: run the tests of kernels, files and the command as other systems would, and see that macOS has wheels.
# Usage: scripts/platforms.sh [windows] [arm] [no-avx] [macos]     It needs Debian or Ubuntu, and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-.venv/bin/python}
home=$PWD/build/platforms
tests=(tests/engine tests/files tests/cli tests/test_platforms.py -q -p no:cacheprovider)
# Emulation is too slow for the tests that wait for a signal, a second process or a cluster.
emulated=("${tests[@]}" -m "not processes")
wheels=(--python-version 3.11 --only-binary=:all: --quiet)
mkdir -p "$home"

need() {
  command -v "$1" >/dev/null && return
  local sudo; sudo=$([ "$(id -u)" = 0 ] || echo sudo)
  $sudo apt-get update -qq && $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${@:2}" >/dev/null
}

# pip reads markers as they hold here, so they are worked out for the other system first.
requirements() {
  "$python" - "$@" <<'PYTHON'
import sys, tomllib
from packaging.requirements import Requirement

system, machine, *groups = sys.argv[1:]
project = tomllib.load(open("pyproject.toml", "rb"))
for one in map(Requirement, project["project"]["dependencies"] + sum((project["dependency-groups"][g] for g in groups), [])):
    if not one.marker or one.marker.evaluate({"sys_platform": system, "platform_machine": machine}):
        print(str(one).partition(";")[0])
PYTHON
}

# Arguments: the folder, conda's platform, the site packages in it, and then pip's arguments.
environment() {
  [ "$home/$1/ready" -nt pyproject.toml ] && return
  rm -rf "${home:?}/$1"
  CONDA_OVERRIDE_GLIBC=2.36 micromamba create -y -q -p "$home/$1" --platform "$2" -c conda-forge python=3.11 ${extra:-} >/dev/null
  "$python" -m pip install --no-compile --no-warn-conflicts --target "$home/$1/$3" "${wheels[@]}" "${@:4}"
  "$python" -m pip install --quiet --no-deps --target "$home/$1/own" .
  mv "$home/$1"/own/*.dist-info "$home/$1/$3"  # for the version; the code is taken from src
  touch "$home/$1/ready"
}

windows() {
  need wine wine wine64; need ld binutils
  environment windows win-64 Lib/site-packages --platform win_amd64 colorama tzdata -r <(requirements win32 AMD64 files)
  # Wheels that are written in Rust need a library which Wine lacks.
  printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$home/random.def"
  ld -m i386pep --shared -e 0 -o "$home/windows/bcryptprimitives.dll" "$home/random.def"
  export WINEPREFIX=$home/wine WINEDLLOVERRIDES="ucrtbase=n,b" WINEDEBUG=-all
  wine winecfg -v win10 >/dev/null 2>&1
  # Dask's own cluster does not start under Wine.
  PYTHONPATH=Z:$PWD/src wine "$home/windows/python.exe" -m pytest --assert=plain "${tests[@]}" -k "not cluster" </dev/null 2>&1 | cat
}

arm() {
  need qemu-aarch64 qemu-user
  extra="sysroot_linux-aarch64=2.28 libstdcxx" environment arm linux-aarch64 lib/python3.11/site-packages \
    --platform=manylinux{_2_28,_2_27,2014}_aarch64 -r <(requirements linux aarch64 files)
  PYTHONPATH=src qemu-aarch64 -cpu neoverse-n1 -L "$home/arm/aarch64-conda-linux-gnu/sysroot" \
    "$home/arm/bin/python3.11" -m pytest "${emulated[@]}"
}

no-avx() {
  need qemu-x86_64 qemu-user
  qemu-x86_64 -cpu Nehalem "$python" -m pytest "${emulated[@]}"
}

macos() {
  for machine in x86_64 arm64; do
    "$python" -m pip install --dry-run --ignore-installed --target "$home/none" "${wheels[@]}" \
      --platform "macosx_14_0_$machine" -r <(requirements darwin "$machine")
    echo "All wheels resolve for macOS on $machine."
  done
}

for platform in ${@:-windows arm no-avx macos}; do
  echo "== $platform"
  "$platform"
done
