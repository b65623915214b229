# shellcheck shell=bash disable=SC2154 # The variables come from scripts/servers.

rabbitmq_spec=rabbitmq-server=4

rabbitmq_install() {
  if latest; then conda_install "$rabbitmq_spec"; else apt_install rabbitmq-server; fi
}

# rabbitmq_prepare NODE EPMD_PORT: writes a node's files, and sets $bin to the directory of
# RabbitMQ's programs. The node listens on the first five $ports.
rabbitmq_prepare() {
  local node=$1 epmd_port=$2 dist_port=${ports[2]} erlang=/usr/bin
  # Debian's wrappers in /usr/sbin switch to the system's user and directories.
  bin=/usr/lib/rabbitmq/bin
  if latest; then
    conda_link "$rabbitmq_spec" "$dir.prefix"
    bin=$dir.prefix/lib/rabbitmq/sbin erlang=$dir.prefix/bin
  fi

  echo "[${TEST_RABBITMQ_PLUGINS:-}]." >enabled_plugins
  cat >rabbitmq.conf <<END
listeners.tcp.1 = 127.0.0.1:${ports[0]}
listeners.ssl.1 = 127.0.0.1:${ports[1]}
ssl_options.cacertfile = $tls/ca.pem
ssl_options.certfile = $tls/server.pem
ssl_options.keyfile = $tls/server.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
distribution.listener.interface = 127.0.0.1
default_user = outbox
default_pass = secret-$password
management.tcp.ip = 127.0.0.1
management.tcp.port = ${ports[3]}
management.ssl.ip = 127.0.0.1
management.ssl.port = ${ports[4]}
management.ssl.certfile = $tls/server.pem
management.ssl.keyfile = $tls/server.key
END

  # ERL_AFLAGS reaches every Erlang VM, rabbitmqctl's included. It keeps them on
  # loopback, and stops them from starting an epmd that nothing would stop.
  cat >with-env <<END
#!/usr/bin/env bash
unset "\${!RABBITMQ_@}" "\${!ERL_@}"
export HOME=$dir PATH=$erlang:\$PATH LC_ALL=C.UTF-8
export ERL_AFLAGS='-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}'
export ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT=$epmd_port
export ERL_CRASH_DUMP=$dir/erl_crash.dump
export RABBITMQ_NODENAME=$node@localhost RABBITMQ_DIST_PORT=$dist_port
export RABBITMQ_CONF_ENV_FILE=$dir/rabbitmq-env.conf RABBITMQ_CONFIG_FILE=$dir/rabbitmq.conf
export RABBITMQ_CONFIG_FILES=$dir/conf.d RABBITMQ_ADVANCED_CONFIG_FILE=$dir/advanced.config
export RABBITMQ_ENABLED_PLUGINS_FILE=$dir/enabled_plugins
export RABBITMQ_MNESIA_BASE=$dir/data RABBITMQ_LOG_BASE=$dir/log RABBITMQ_LOGS=-
exec "\$@"
END
  cat >rabbitmqctl <<END
#!/bin/sh
exec $dir/with-env $bin/rabbitmqctl "\$@"
END
  chmod +x with-env rabbitmqctl
}

rabbitmq_start() {
  local epmd_port=${ports[5]} bin
  rabbitmq_prepare outbox "$epmd_port"
  spawn KILL ./with-env epmd
  await port_in_use "$epmd_port"
  spawn TERM ./with-env "$bin/rabbitmq-server"
  await logged 'Server startup complete'

  publish TEST_AMQP_URL "amqp://outbox:secret-$password@127.0.0.1:${ports[0]}/%2f"
  publish TEST_AMQP_TLS_URL "amqps://outbox:secret-$password@127.0.0.1:${ports[1]}/%2f"
  publish TEST_RABBITMQCTL "$dir/rabbitmqctl"
  rabbitmq_publish_management TEST_RABBITMQ
}

# rabbitmq_publish_management PREFIX
rabbitmq_publish_management() {
  [[ ${TEST_RABBITMQ_PLUGINS:-} == *rabbitmq_management* ]] || return 0
  publish "$1_MANAGEMENT_URL" "http://127.0.0.1:${ports[3]}"
  publish "$1_MANAGEMENT_TLS_URL" "https://127.0.0.1:${ports[4]}"
}
