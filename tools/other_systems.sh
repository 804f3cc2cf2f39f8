#!/usr/bin/env bash
# Runs the conformance cases and the native tests on Windows under wine, and on arm64 under qemu.
#
#   tools/other_systems.sh [windows|arm64|both] [pytest's arguments, such as --sample 10]
#
# It needs x86-64 Debian 12, and micromamba for Windows. It installs nothing outside $SYSTEMS, by default .systems/.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
export CLONE=$root # read when a Python starts, so that one set-up serves any clone
systems=$(realpath -m "${SYSTEMS:-$root/.systems}")
packages=(numpy "$(grep -o 'llvmlite[^"]*' "$root/pyproject.toml" | head -1)" gast astor scipy pandas numba tqdm pytest hypothesis colorama tzdata)

apt_here() {
  apt-get -qq -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD/cache" -o APT::Sandbox::User="$(id -un)" "$@"
}

wheels() { # the folder, then pip's options
  python3 -m pip install -q --no-compile --only-binary :all: --python-version 3.11 --target "$1" "${@:2}" "${packages[@]}"
}

set_up_windows() {
  apt_here update
  apt_here download wine64 libwine libz-mingw-w64
  for deb in *.deb; do dpkg -x "$deb" root; done
  ln -sf wineserver64 root/usr/lib/wine/wineserver
  cp root/usr/x86_64-w64-mingw32/lib/zlib1.dll root/usr/lib/x86_64-linux-gnu/wine/x86_64-windows/
  micromamba create -q -y -p "$PWD/py" --platform win-64 -c conda-forge python=3.11 ucrt
  wheels py/Lib/site-packages --platform win_amd64
  cat >python <<EOT
#!/bin/sh
export WINEPREFIX="$PWD/prefix" WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=;ucrtbase=n,b" WINEPATH="Z:$PWD/py/Library/bin"
export WINELOADER="$PWD/root/usr/lib/wine/wine64" WINESERVER="$PWD/root/usr/lib/wine/wineserver64" PYTHONPATH="Z:\$CLONE"
exec "\$WINELOADER" "$PWD/py/python.exe" "\$@"
EOT
}

set_up_arm64() {
  touch status
  local arm=(-o Dir::State::status="$PWD/status" -o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o APT::Architectures::=amd64)
  apt_here "${arm[@]}" update
  apt_here "${arm[@]}" install -y --download-only --no-install-recommends python3.11 libstdc++6 >/dev/null
  for deb in cache/archives/*.deb; do dpkg -x "$deb" root; done
  apt_here "${arm[@]}" download qemu-user-static:amd64
  dpkg -x qemu-user-static_*.deb qemu
  wheels site --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64
  # qemu would show the host's /proc/cpuinfo, and LLVM would then compile for a generic CPU.
  mkdir -p root/proc
  printf '%s\t: %s\n' processor 0 Features "fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp" \
    "CPU implementer" 0x41 "CPU architecture" 8 "CPU variant" 0x3 "CPU part" 0xd0c >root/proc/cpuinfo
  cat >python <<EOT
#!/bin/sh
export PYTHONHOME="$PWD/root/usr" PYTHONPATH="\$CLONE:$PWD/site"
unset OPENBLAS_CORETYPE
exec "$PWD/qemu/usr/bin/qemu-aarch64-static" -L "$PWD/root" -cpu neoverse-n1 -0 "$PWD/python" "$PWD/root/usr/bin/python3.11" "\$@"
EOT
}

case ${1:-both} in
  windows | arm64) chosen=("$1") ;;
  both) chosen=(windows arm64) ;;
  *) sed -n 2,6p "$0" >&2 && exit 2 ;;
esac

status=0
for system in "${chosen[@]}"; do
  if [ ! -x "$systems/$system/python" ]; then
    mkdir -p "$systems/$system"/{lists/partial,cache/archives/partial}
    cd "$systems/$system"
    "set_up_$system"
    chmod +x python
  fi
  cd "$root"
  echo "== $system"
  # Pipes, since Python under wine cannot start with its output in a file.
  : | "$systems/$system/python" -m pytest -q -p no:cacheprovider -o testpaths="tests/conformance tests/native" "${@:2}" 2>&1 |
    cat || status=1
done
exit $status
