# shellcheck shell=bash disable=SC2154 # The variables come from scripts/servers.

nats_version=v2.15.0
# Debian's Go is too old to build it.
nats_go_spec=go-nocgo=1.26
nats_latest=$cache/nats-$nats_version/nats-server

nats_install() {
  if ! latest; then
    apt_install nats-server
  elif [[ ! -x $nats_latest ]]; then
    local toolchain=$cache/conda/go-$$
    conda_install "$nats_go_spec"
    conda_link "$nats_go_spec" "$toolchain"
    say "building NATS $nats_version"
    GOBIN=${nats_latest%/*} GOMODCACHE=$cache/go CGO_ENABLED=0 \
      env -u GOROOT "$toolchain/bin/go" install -modcacherw \
      "github.com/nats-io/nats-server/v2@$nats_version"
    rm -rf "$toolchain"
  fi
}

nats_both_ready() { (($(grep -c 'Server is ready' "$dir.log") == 2)); }

nats_start() {
  local port=${ports[0]} tls_port=${ports[1]} server=/usr/sbin/nats-server
  if latest; then server=$nats_latest; fi

  cat >tls.conf <<END
authorization { user: outbox, password: "$password" }
tls {
  ca_file: "$tls/ca.pem"
  cert_file: "$tls/server.pem"
  key_file: "$tls/server.key"
  verify: true
  timeout: 10
}
END
  spawn KILL "$server" -js -a 127.0.0.1 -p "$port" -sd "$dir/plain"
  spawn KILL "$server" -js -a 127.0.0.1 -p "$tls_port" -sd "$dir/tls" -c tls.conf
  await nats_both_ready

  publish TEST_NATS_URL "nats://127.0.0.1:$port"
  publish TEST_NATS_TLS_URL "tls://outbox:$password@127.0.0.1:$tls_port"
  publish_programs "$server"
}
