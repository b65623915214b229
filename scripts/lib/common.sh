# shellcheck shell=bash
# What every script needs.

# shellcheck disable=SC2034 # For the callers.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/outbox

say() { printf '%s\n' "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# digest FILE: goes in the name of what is cached from FILE, so that a change fetches it anew.
digest() { sha256sum <"$1" | cut -c 1-12; }
