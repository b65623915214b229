# shellcheck shell=bash
# Programs from conda-forge, for TEST_SERVERS=latest and for checking the chart.
: "${cache:?}"

micromamba=(micromamba --no-rc --root-prefix "$cache/conda")
# shellcheck disable=SC2034 # For the callers.
helm_spec=kubernetes-helm=4.2

# conda_install SPEC: downloads a package and records the versions it needs.
conda_install() {
  local list=$cache/conda/$1.txt scratch=$cache/conda/scratch-$$
  have micromamba ||
    die "Helm and the current servers (.ci/run, TEST_SERVERS=latest) need micromamba, which Debian 12 lacks." \
      "It is one file: put it on PATH, as 'Micromamba Installation' at https://mamba.readthedocs.io" \
      "describes. A plain scripts/test does not need it."
  [[ ! -f $list ]] || return 0
  say "installing $1"
  "${micromamba[@]}" create -qy -p "$scratch" --override-channels -c conda-forge "$1" >&2
  "${micromamba[@]}" env export -p "$scratch" --explicit >"$list.$$"
  rm -rf "$scratch"
  mv "$list.$$" "$list"
}

# conda_link SPEC PREFIX: makes an installed package runnable from PREFIX.
# Unprivileged servers may not reach the cache, and packages cannot be moved.
conda_link() {
  rm -rf "$2"
  flock "$cache/conda" "${micromamba[@]}" create -qy -p "$2" --file "$cache/conda/$1.txt"
}
