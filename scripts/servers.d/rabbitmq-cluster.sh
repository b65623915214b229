# shellcheck shell=bash disable=SC2154 # The variables come from scripts/servers.
# rabbitmq1, rabbitmq2 and rabbitmq3 are one cluster, and first start together. They find each other
# through epmd, which is a server of its own so that it outlives a crash of any of them.

epmd_install() { apt_install erlang-base; }
rabbitmq1_install() { rabbitmq_install; }
rabbitmq2_install() { rabbitmq_install; }
rabbitmq3_install() { rabbitmq_install; }
rabbitmq1_start() { rabbitmq_node_start 1 epmd; }
rabbitmq2_start() { rabbitmq_node_start 2 rabbitmq1; }
rabbitmq3_start() { rabbitmq_node_start 3 rabbitmq2; }

epmd_start() {
  echo "${ports[0]}" >port
  spawn KILL /usr/bin/epmd -address 127.0.0.1 -port "${ports[0]}"
  await port_in_use "${ports[0]}"
}

# rabbitmq_node_start NUMBER PREDECESSOR: nodes that started at once could each found a cluster.
rabbitmq_node_start() {
  local node=$1 predecessor=$2 peer bin
  while starting "$predecessor"; do sleep 0.2; done
  running "$predecessor" || die "start rabbitmq1, rabbitmq2 and rabbitmq3 together"

  rabbitmq_prepare "outbox$node" "$(<"$state/epmd/port")"
  install -m 400 <(printf %s "$password") .erlang.cookie
  for ((peer = 1; peer <= node; peer++)); do
    echo "cluster_formation.classic_config.nodes.$peer = outbox$peer@localhost"
  done >>rabbitmq.conf
  # The variable makes the script become the server, so that KILL reaches it. A graceful stop would
  # wait for the other nodes.
  spawn KILL ./with-env env RUNNING_UNDER_SYSTEMD=true "$bin/rabbitmq-server"
  await logged 'Server startup complete'

  publish "TEST_AMQP${node}_URL" "amqp://outbox:secret-$password@127.0.0.1:${ports[0]}/%2f"
  rabbitmq_publish_management "TEST_RABBITMQ$node"
}
