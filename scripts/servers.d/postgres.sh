# shellcheck shell=bash disable=SC2154 # The variables come from scripts/servers.

postgres_spec=postgresql=18

postgres_install() {
  if latest; then
    conda_install "$postgres_spec"
  elif ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; then
    apt_install postgresql
  fi
}

# Sets $bin to the directory of Postgres's programs, and clears the way for them.
postgres_prepare() {
  if latest; then
    conda_link "$postgres_spec" "$dir.prefix"
    bin=$dir.prefix/bin
  else
    bin=$(dirname "$(printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort -V | tail -n 1)")
  fi
  # The caller's settings for some other Postgres must not apply to this one.
  unset "${!PG@}"
  export LC_ALL=C.UTF-8
}

postgres_start() {
  local port=${ports[0]} bin url
  postgres_prepare
  cp "$tls"/{ca.pem,server.pem,server.key} "$state/password" .
  hand_over
  "${as_owner[@]}" "$bin/initdb" -D data -U postgres --pwfile password -A scram-sha-256 \
    -E UTF8 --no-sync

  cat >>data/postgresql.conf <<END
listen_addresses = '127.0.0.1'
port = $port
unix_socket_directories = ''
max_connections = 300
max_prepared_transactions = 10
shared_buffers = 256MB
max_wal_size = 4GB
wal_level = logical
max_replication_slots = 20
max_wal_senders = 20
ssl = on
ssl_ca_file = '$dir/ca.pem'
ssl_cert_file = '$dir/server.pem'
ssl_key_file = '$dir/server.key'
END
  cat >data/pg_hba.conf <<END
hostssl all,replication certuser 127.0.0.1/32 cert
host    all,replication certuser 127.0.0.1/32 reject
host    all,replication all      127.0.0.1/32 scram-sha-256
END

  # QUIT skips the checkpoint of data that is about to be deleted.
  spawn QUIT "${as_owner[@]}" "$bin/postgres" -D data
  await logged 'ready to accept connections'
  PGPASSWORD=$password "$bin/psql" -X -h 127.0.0.1 -p "$port" -U postgres \
    -c 'CREATE ROLE certuser LOGIN SUPERUSER'

  url=postgres://postgres:$password@127.0.0.1:$port/postgres
  publish TEST_POSTGRES_URL "$url"
  publish_programs "$bin"/{psql,pg_dump,pg_restore,pg_basebackup,pg_ctl,pgbench,initdb,postgres}
}
