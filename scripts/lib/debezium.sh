# shellcheck shell=bash source-path=SCRIPTDIR/.. disable=SC2154 # The caller sets root.
# Real Debezium, which the benchmark races and the tests compare wire formats with.
source "$root/scripts/lib/apt.sh"
source "$root/scripts/lib/maven.sh"

debezium_version=3.7.1.Final
debezium_pom=$root/tools/bench/debezium.pom.xml
: "${BENCH_DEBEZIUM_JARS:=$cache/debezium-$debezium_version-$(digest "$debezium_pom")}"
export BENCH_DEBEZIUM_JARS

install_debezium() {
  install_jars "$BENCH_DEBEZIUM_JARS" "$debezium_pom" "debezium.version=$debezium_version"
}
