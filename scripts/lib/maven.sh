# shellcheck shell=bash
# Jars from Maven Central.
: "${cache:?}"

# install_jars DIRECTORY POM PROPERTY=VALUE: fetches the pom's dependencies, unless DIRECTORY exists.
install_jars() {
  local scratch=$1.$$
  [[ ! -d $1 ]] || return 0
  have mvn || apt_install maven
  say "installing ${1##*/}"
  mvn -B -q -f "$2" "-D$3" -Dmaven.repo.local="$cache/maven" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$scratch" >&2
  # If this fails, another run has installed it meanwhile.
  mv -T "$scratch" "$1" 2>/dev/null || rm -rf "$scratch"
}
