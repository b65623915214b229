# shellcheck shell=bash
# Installs Debian packages without starting their services.

# apt_install PACKAGE...: installs those that are missing.
apt_install() {
  local package missing=() sudo=()
  have apt-get || die "this needs Debian or Ubuntu, to install: $*"
  for package; do
    [[ $(dpkg-query -W -f ' ${db:Status-Status} ' "$package" 2>/dev/null) == *' installed '* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)); then
    have sudo || die "sudo is missing; as root, run: apt-get install ${missing[*]}"
    sudo=(sudo)
  fi
  say "installing ${missing[*]}"
  "${sudo[@]}" "${BASH_SOURCE[0]%/*}/apt-no-services" "${missing[@]}" >&2
}
