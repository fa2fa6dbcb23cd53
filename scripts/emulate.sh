#!/usr/bin/env bash
# Usage: emulate.sh COMMAND...
# Runs the command with a CUDA driver whose kernels execute on the CPU. It builds that driver under
# tmp/emulator in Cargo's target folder when its sources have changed. See docs/emulator.md.
set -euo pipefail
if [ $# = 0 ]; then
  echo "Usage: emulate.sh COMMAND..." >&2
  exit 2
fi
if ! command -v g++ >/dev/null || ! grep -qw avx2 /proc/cpuinfo; then
  echo "The emulator needs g++ 12 or later, and Linux on an x86-64 CPU with AVX2." >&2
  exit 2
fi
repository="$(dirname "$(dirname "$(realpath "$0")")")"
sources="$repository/tests/emulator"
# A relative target folder means the same whatever the working directory.
cache="$(cd "$repository" && realpath -m "${CARGO_TARGET_DIR:-target}/tmp/emulator")"

digest() {
  { g++ -dumpfullversion && cat "$@"; } | sha256sum | cut -c1-16
}
home="$cache/driver-$(digest "$0" "$sources"/{device,driver}/*)"

# A folder gets its name only when it is whole.
build() {
  local part="$home.part" kernels name
  rm -rf "$part"
  mkdir -p "$part"/{lib,nvrtc/lib,nvrtc/include/crt}
  cp -R "$sources"/{device,driver} "$part"
  (
    cd "$part/driver"
    flags=(-std=gnu++17 -march=x86-64-v3 -Wall -Wextra -fPIC -fvisibility=hidden
      -fno-strict-aliasing -fno-stack-protector -fcf-protection=none)
    # Only what runs for each thread is worth optimising. Each group is one translation unit, so
    # that the standard headers are read once.
    hot=(threads warp mma wmma shared instructions counting orders)
    for name in *.cpp; do
      case " ${hot[*]} " in
        *" ${name%.cpp} "*) echo "#include \"$name\"" >>hot.cc ;;
        *) echo "#include \"$name\"" >>cold.cc ;;
      esac
    done
    g++ "${flags[@]}" -O2 -c hot.cc &
    g++ "${flags[@]}" -O0 -c cold.cc
    wait $!
    g++ -shared -Wl,-soname,libcuda.so,-Bsymbolic,-z,nodelete hot.o cold.o -ldl -o ../lib/libcuda.so
  )
  rm -r "$part/driver"

  # The same library stands in for NVRTC, laid out as the toolkit that Temper looks for.
  for name in libnvrtc.so libnvrtc.so.12 libnvrtc-builtins.so.12.0; do
    ln -s ../../lib/libcuda.so "$part/nvrtc/lib/$name"
  done
  touch "$part"/nvrtc/include/{cuda_bf16.h,crt/mma.h}

  # Compiled kernels outlive changes to the driver alone.
  kernels="kernels-$(digest "$part"/device/*)"
  mkdir -p "$cache/$kernels"
  ln -s "../$kernels" "$part/kernels"
  mv "$part" "$home"
}

if [ ! -d "$home" ]; then
  mkdir -p "$cache"
  (
    flock 9
    [ -d "$home" ] || build >&2
  ) 9>"$cache/lock"
fi

libraries="$home/lib"
[ -n "${EMULATOR_NVRTC:-}" ] || libraries+=":$home/nvrtc/lib"
export LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export CUDA_PATH="${EMULATOR_NVRTC:-$home/nvrtc}"
exec "$@"
