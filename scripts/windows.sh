#!/usr/bin/env bash
# Checks the Windows code from Linux: clippy, then the `job` sandbox's tests under Wine. It first
# installs MinGW, Wine and Rust's library for Windows.
# `--quick` leaves out `envs`, which has no code of its own for Windows and doubles the cost.
# Further arguments go to the test harness.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch="$(realpath -m "${CARGO_TARGET_DIR:-target}/tmp")"
mkdir -p "$scratch"
target=x86_64-pc-windows-gnu
options=(--locked --target "$target" --features blake3/pure)
flags="--cfg wine"
crates=(-p rlcore -p executors)
quick=false
if [ "${1:-}" = --quick ]; then quick=true && shift; fi

# Debian keeps Wine's own programs off the path.
PATH="$PATH:/usr/lib/wine"
find_wine() { command -v wine64 || command -v wine; }
if ! find_wine >/dev/null || ! command -v x86_64-w64-mingw32-gcc >/dev/null; then
  if ! command -v apt-get >/dev/null; then
    echo "Install 64-bit Wine and MinGW-w64's gcc, then run this again." >&2
    exit 1
  fi
  as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends wine64 gcc-mingw-w64-x86-64-win32
fi

if ! rustup target add "$target"; then
  # conda-forge has this target's library only as source, which Cargo then builds.
  if ! command -v micromamba >/dev/null; then
    echo "Install Rust's target $target, or micromamba, then run this again." >&2
    exit 1
  fi
  version="$(rustc --version | cut -d ' ' -f 2)"
  std="$scratch/rust-src-$version"
  if [ ! -f "$std/rsend.o" ]; then
    micromamba create -q -y -p "$std" -c conda-forge --no-deps "rust-src=$version"
    # The linker is given these two, which have no work on x86-64.
    for name in rsbegin rsend; do
      x86_64-w64-mingw32-gcc -c -o "$std/$name.o" -x c /dev/null
    done
  fi
  export RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT="$std/lib/rustlib/src/rust/library"
  options+=(-Zbuild-std)
  flags+=" -L $std"
fi

export CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUSTFLAGS="$flags"
# No dependency's C is linked into these tests, and compiling it would take minutes.
export CC_x86_64_pc_windows_gnu=true AR_x86_64_pc_windows_gnu=true AWS_LC_SYS_PREBUILT_NASM=1
"$quick" || cargo clippy "${options[@]}" -p envs --all-targets -- -D warnings
# With clippy as the compiler, one pass both lints and builds.
export RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=-Dwarnings
cargo build "${options[@]}" "${crates[@]}" --all-targets

# The overrides keep Wine from offering .NET and a browser, adding menus, and starting drivers
# or a debugger.
export WINEPREFIX="$scratch/wine" WINEDEBUG=-all
export WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedevice.exe,winedbg.exe='
unset DISPLAY WAYLAND_DISPLAY
wine="$(find_wine)"
server="$(command -v wineserver64 || command -v wineserver)"
# This ends the programs of our prefix and no others.
trap '"$server" -k || true; "$server" -w' EXIT
"$wine" wineboot

# Rust's library takes random bytes from a DLL that Wine 8 lacks.
random="$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll"
[ -f "$random" ] || x86_64-w64-mingw32-gcc -shared -o "$random" -x c - <<'C'
unsigned char SystemFunction036(void *bytes, unsigned long count);
int ProcessPrng(void *bytes, unsigned long long count) { return SystemFunction036(bytes, count); }
C

CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER="$wine" \
  cargo test "${options[@]}" "${crates[@]}" --test job -- "$@"
