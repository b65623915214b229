# shellcheck shell=bash source-path=SCRIPTDIR/.. disable=SC2154 # The caller sets root.
# Real Debezium, which the benchmark races and the tests compare wire formats with.

debezium_version=3.7.1.Final
cache=${XDG_CACHE_HOME:-$HOME/.cache}/outbox
export BENCH_DEBEZIUM_JARS=${BENCH_DEBEZIUM_JARS:-$cache/debezium-$debezium_version}

install_debezium() {
  local scratch=$BENCH_DEBEZIUM_JARS.$$
  [[ ! -d $BENCH_DEBEZIUM_JARS ]] || return 0
  source "$root/scripts/lib/apt.sh"
  have mvn || apt_install maven
  say "installing Debezium $debezium_version"
  mvn -B -q -f "$root/outbox-bench/debezium.pom.xml" -Dmaven.repo.local="$cache/maven" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
    -Ddebezium.version="$debezium_version" -DincludeScope=runtime -DoutputDirectory="$scratch" >&2
  # If this fails, another run has installed it meanwhile.
  mv -T "$scratch" "$BENCH_DEBEZIUM_JARS" 2>/dev/null || rm -rf "$scratch"
}
