# shellcheck shell=bash disable=SC2154 # The variables come from scripts/servers.

standby_install() { postgres_install; }

standby_start() {
  local port=${ports[0]} primary=${TEST_STANDBY_OF:-} bin
  [[ -n $primary ]] || die "set TEST_STANDBY_OF to the URL of the Postgres to follow"
  postgres_prepare
  hand_over
  "${as_owner[@]}" "$bin/pg_basebackup" -d "$primary" -D data --write-recovery-conf \
    --checkpoint fast --no-sync
  # The primary's certificates may be gone before this server is.
  printf 'port = %s\nssl = off\n' "$port" >>data/postgresql.conf
  spawn QUIT "${as_owner[@]}" "$bin/postgres" -D data
  await logged 'ready to accept'

  publish TEST_STANDBY_URL "${primary%@*}@127.0.0.1:$port/postgres"
  publish_programs "$bin"/{psql,pg_dump}
}
