# shellcheck shell=bash disable=SC2154 # The variables come from scripts/servers.
# kafka1, kafka2 and kafka3 are one cluster, and first start together.

kafka1_install() { kafka_install; }
kafka2_install() { kafka_install; }
kafka3_install() { kafka_install; }
kafka1_start() { kafka_node_start 1; }
kafka2_start() { kafka_node_start 2; }
kafka3_start() { kafka_node_start 3; }

kafka_node_start() {
  local node=$1 port=${ports[0]} detour_port=${ports[1]} controller_port=${ports[2]} peer voters=
  # Kafka tells clients where it is, so a proxy stays in their way only if it is advertised.
  local proxy=TEST_KAFKA${node}_PROXY
  # The quick compiler alone halves the processor time of a start.
  local java=("${kafka_java[@]}" -XX:TieredStopAtLevel=1 -XX:+UseSerialGC)

  echo "$node@127.0.0.1:$controller_port" >voter
  for peer in kafka1 kafka2 kafka3; do
    until [[ -s $state/$peer/voter ]]; do
      starting "$peer" || die "start kafka1, kafka2 and kafka3 together"
      sleep 0.2
    done
    voters+=${voters:+,}$(<"$state/$peer/voter")
  done

  cat >server.properties <<END
process.roles=broker,controller
node.id=$node
log.dirs=$dir/data
controller.quorum.voters=$voters
controller.listener.names=CONTROLLER
listeners=DIRECT://127.0.0.1:$port,DETOUR://127.0.0.1:$detour_port,CONTROLLER://127.0.0.1:$controller_port
advertised.listeners=DIRECT://127.0.0.1:$port,DETOUR://${!proxy:-127.0.0.1:$detour_port}
listener.security.protocol.map=DIRECT:PLAINTEXT,DETOUR:PLAINTEXT,CONTROLLER:PLAINTEXT
inter.broker.listener.name=DIRECT

auto.create.topics.enable=false
min.insync.replicas=2
group.initial.rebalance.delay.ms=0
offsets.topic.num.partitions=2
log.cleaner.dedupe.buffer.size=8388608
END
  "${java[@]}" kafka.tools.StorageTool format -c server.properties \
    --cluster-id outbox-test-cluster-3A
  spawn KILL "${java[@]}" kafka.Kafka server.properties
  await logged 'Kafka Server started'

  publish "TEST_KAFKA${node}_URL" "kafka://127.0.0.1:$port"
  publish "TEST_KAFKA${node}_DETOUR_URL" "kafka://127.0.0.1:$detour_port"
}
