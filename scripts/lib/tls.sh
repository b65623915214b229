# shellcheck shell=bash
# Makes a throwaway certificate authority and the certificates it signs.

# certificate NAME COMMON_NAME OPENSSL_ARGS...
certificate() {
  local name=$1 common_name=$2 output
  shift 2
  # The system's configuration would mark every certificate as an authority.
  output=$(openssl req -config /dev/null -x509 -newkey rsa:2048 -noenc -days 365 \
    -subj "/CN=$common_name" -keyout "$name.key" -out "$name.pem" "$@" 2>&1) ||
    die "openssl failed: $output"
  chmod 600 "$name.key"
}

# make_certificates DIRECTORY
make_certificates() (
  local authority=(
    -addext 'basicConstraints=critical,CA:TRUE'
    -addext 'keyUsage=critical,keyCertSign,cRLSign'
  )
  local leaf=(
    -CA ca.pem -CAkey ca.key
    -addext 'basicConstraints=critical,CA:FALSE'
    -addext 'keyUsage=critical,digitalSignature,keyEncipherment'
  )
  mkdir -p "$1"
  cd "$1" || exit
  certificate ca 'outbox test CA' "${authority[@]}"
  certificate wrong-ca 'outbox unrelated CA' "${authority[@]}"
  certificate server localhost "${leaf[@]}" -addext extendedKeyUsage=serverAuth \
    -addext 'subjectAltName=DNS:localhost,IP:127.0.0.1'
  certificate client certuser "${leaf[@]}" -addext extendedKeyUsage=clientAuth
)
