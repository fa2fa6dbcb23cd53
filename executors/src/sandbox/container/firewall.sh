#!/bin/sh
# Stands in for the OCI runtime that the link `runtime` beside it names. Before a container starts,
# routing rules in its network namespace keep it from this machine and from private networks. Older
# Podmans give a build no hooks, which would otherwise do this.
set -e
runtime=$(readlink "${0%/*}/runtime")

# Usage: block FAMILY RANGE...
block() {
  family=$1
  shift
  addresses=$(ip "$family" -oneline address show scope global)
  own=$(echo "$addresses" | sed -n 's|.* inet6\{0,1\} \([^ /]*\).*|\1|p')
  {
    # Name servers are often private.
    echo "rule add priority 1 ipproto 17 dport 53 lookup main"
    echo "rule add priority 1 ipproto 6 dport 53 lookup main"
    for range in "$@" $own; do
      echo "rule add priority 2 to $range prohibit"
    done
  } | sort -u | nsenter --target "$process" --net ip "$family" -batch -
}

# Takes the arguments of the runtime's `start`.
guard() (
  PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin
  for word; do
    shift
    [ "$word" != start ] || word=state
    set -- "$@" "$word"
  done
  process=$("$runtime" "$@" | sed -n 's/.*"pid": *\([0-9]*\).*/\1/p')
  theirs=$(readlink "/proc/$process/ns/net")
  if [ "$theirs" = "$(readlink /proc/self/ns/net)" ]; then
    echo "This would use the host's network. To allow that, set sandbox.container.network" >&2
    exit 1
  fi
  block -4 10.0.0.0/8 100.64.0.0/10 169.254.0.0/16 172.16.0.0/12 192.168.0.0/16
  [ ! -e /proc/net/if_inet6 ] || block -6 fc00::/7 fe80::/10
)

for word; do
  [ "$word" != start ] || guard "$@"
done
exec "$runtime" "$@"
