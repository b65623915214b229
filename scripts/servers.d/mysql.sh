# shellcheck shell=bash disable=SC2154 # The variables come from scripts/servers.

mysql_spec=mysql-server=9

mysql_install() {
  if latest; then
    conda_install "$mysql_spec"
  else
    # The core packages have the programs, and no service or system database.
    apt_install mariadb-server-core mariadb-client-core
  fi
}

mysql_start() {
  local port=${ports[0]} server
  unset "${!MYSQL_@}"
  cp "$tls"/{ca.pem,server.pem,server.key} .
  mkdir tmp
  cat >init.sql <<END
CREATE DATABASE IF NOT EXISTS outbox;
CREATE USER IF NOT EXISTS outbox@'127.0.0.1' IDENTIFIED BY '$password';
CREATE USER IF NOT EXISTS certuser@'127.0.0.1' REQUIRE X509;
GRANT ALL ON *.* TO outbox@'127.0.0.1' WITH GRANT OPTION;
GRANT ALL ON *.* TO certuser@'127.0.0.1';
DROP USER IF EXISTS root@localhost;
END
  hand_over

  local paths=(--datadir="$dir/data" --tmpdir="$dir/tmp")
  if latest; then
    conda_link "$mysql_spec" "$dir.prefix"
    server=("$dir.prefix/bin/mysqld" --no-defaults --mysqlx=OFF)
    "${as_owner[@]}" "${server[@]}" "${paths[@]}" --initialize-insecure
  else
    # Debian's configuration, which is skipped here, also sets utf8mb4.
    server=(/usr/sbin/mariadbd --no-defaults --character-set-server=utf8mb4)
    "${as_owner[@]}" /usr/bin/mariadb-install-db --no-defaults "${paths[@]}" \
      --skip-test-db --skip-name-resolve >install.log 2>&1 || die "$(<install.log)"
  fi

  spawn KILL "${as_owner[@]}" "${server[@]}" "${paths[@]}" \
    --bind-address=127.0.0.1 --port="$port" --skip-name-resolve \
    --socket="$dir/socket" --pid-file="$dir/pid" --init-file="$dir/init.sql" \
    --ssl-ca="$dir/ca.pem" --ssl-cert="$dir/server.pem" --ssl-key="$dir/server.key" \
    --max-connections=300 --innodb-buffer-pool-size=256M
  await logged 'ready for connections'

  publish TEST_MYSQL_URL "mysql://outbox:$password@127.0.0.1:$port/outbox"
}
