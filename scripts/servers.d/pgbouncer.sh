# shellcheck shell=bash disable=SC2154 # The variables come from scripts/servers.

pgbouncer_install() { apt_install pgbouncer; }

pgbouncer_start() {
  local port=${ports[0]} postgres_port
  # Postgres starts at the same time.
  while starting postgres; do sleep 0.2; done
  running postgres || die "PgBouncer needs Postgres, which did not start"
  postgres_port=$(sed -n 's/^port = \([0-9]*\)$/\1/p' "$state/postgres/data/postgresql.conf")

  echo "\"postgres\" \"$password\"" >users.txt
  cat >pgbouncer.ini <<END
[databases]
* = host=127.0.0.1 port=$postgres_port

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $port
unix_socket_dir =
auth_type = scram-sha-256
auth_file = $dir/users.txt
auth_user = postgres
admin_users = postgres
pool_mode = transaction
; Few, and used in turn, so that clients really share server connections.
default_pool_size = 4
server_round_robin = 1
max_client_conn = 300
; Each test database has a pool, which would otherwise linger for ten minutes.
server_idle_timeout = 10
log_connections = 0
log_disconnections = 0
END
  hand_over
  spawn KILL "${as_owner[@]}" /usr/sbin/pgbouncer pgbouncer.ini
  await logged 'process up'

  publish TEST_PGBOUNCER_URL "postgres://postgres:$password@127.0.0.1:$port/postgres"
}
