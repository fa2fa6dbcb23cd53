#!/usr/bin/env bash
# Provides Podman, and the image that the container tests run in. The image is made from apt's
# Debian mirror, so no registry is needed.
set -euo pipefail
image=localhost/temper-test:latest
packages=(git patch procps python3 python3-pytest)
# An image that was made from another list is made again.
recipe="${packages[*]} agent"
as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)

# Installs the packages whose programs are missing. Each is NAME, or PROGRAM:PACKAGE.
provide() {
  local missing=() name
  for name in "$@"; do
    PATH="$PATH:/usr/sbin" command -v "${name%:*}" >/dev/null || missing+=("${name#*:}")
  done
  [ "${#missing[@]}" != 0 ] || return 0
  if ! command -v apt-get >/dev/null; then
    echo "Install ${missing[*]}, then run this again." >&2
    exit 1
  fi
  # A rootless Podman cannot do without these, which it only recommends.
  [ "$(id -u)" = 0 ] || missing+=(uidmap slirp4netns fuse-overlayfs)
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=600 \
    "${missing[@]}" >/dev/null
}

made_from() {
  podman image inspect --format '{{index .Labels "temper.recipe"}}' "$image" 2>/dev/null
}

if command -v runc >/dev/null && command -v ip >/dev/null && [ "$(made_from)" = "$recipe" ]; then
  # Tests leave the images that they build, since removing one disturbs Podman's work on the others.
  podman image prune --all --force --filter label=temper.test >/dev/null
  exit
fi
if command -v apt-get >/dev/null; then
  # apt does not wait for the lock on its lists.
  for attempt in {1..20}; do
    "${as_root[@]}" apt-get update -qq && break
    [ "$attempt" != 20 ] || exit 1
    sleep 3
  done
fi
provide podman buildah runc debootstrap ip:iproute2 iptables
[ "$(made_from)" != "$recipe" ] || exit 0

# shellcheck disable=SC2016 # These are apt's fields.
targets="$(apt-get indextargets --format '$(CODENAME) $(REPO_URI)' 'Created-By: Packages')"
# shellcheck disable=SC1091
suite="$(. /etc/os-release && echo "$VERSION_CODENAME")"
mirror="$(awk -v suite="$suite" '$1 == suite { print $2; exit }' <<<"$targets")"
if [ -z "$mirror" ]; then
  echo "apt has no mirror for $suite. Add one to its sources, then run this again." >&2
  exit 1
fi

root="$(mktemp -d)"
trap '"${as_root[@]}" rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
# Waiting for the disk, and manuals, would take most of the time.
mkdir -p "$root/etc/dpkg/dpkg.cfg.d"
printf '%s\n' force-unsafe-io path-exclude=/usr/share/{doc,info,locale,man}/'*' \
  >"$root/etc/dpkg/dpkg.cfg.d/temper"
"${as_root[@]}" chown -R 0:0 "$root"
"${as_root[@]}" debootstrap --variant=minbase --components="$(
  [[ "$mirror" == *ubuntu* ]] && echo main,universe || echo main
)" "$suite" "$root" "$mirror" >/dev/null
inside() {
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive LC_ALL=C chroot "$root" "$@" >/dev/null
}
"${as_root[@]}" cp /etc/hosts "$root/etc/hosts"
inside apt-get install -y -qq --no-install-recommends -o Dpkg::Use-Pty=0 "${packages[@]}"
inside useradd --create-home --shell /bin/bash agent
inside sh -c 'apt-get clean && rm -rf /var/lib/apt/lists/* /etc/hosts /etc/resolv.conf'

"${as_root[@]}" tar -C "$root" --one-file-system --exclude='./dev/*' -c . |
  podman import --quiet --change "LABEL temper.recipe=\"$recipe\"" --change 'CMD ["bash"]' \
    --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
    - "$image" >/dev/null
