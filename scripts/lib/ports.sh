# shellcheck shell=bash
# Picks free TCP ports.

# Below the kernel's ephemeral range, so that no outgoing connection can take a
# port before its server binds it.
next_port=$((10000 + RANDOM % 22000))

port_in_use() {
  grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$1") " /proc/net/tcp /proc/net/tcp6
}

# pick_ports COUNT: fills the array `ports`, never giving a port out twice.
pick_ports() {
  ports=()
  while ((${#ports[@]} < $1)); do
    port_in_use "$next_port" || ports+=("$next_port")
    next_port=$((next_port + 1))
  done
}
