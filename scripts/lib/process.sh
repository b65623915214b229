# shellcheck shell=bash
# Starts, watches and stops the processes of the server whose directory is $dir.
: "${dir=}"

# Postgres and PgBouncer refuse to run as root, and MySQL should not.
as_owner=()
if ((EUID == 0)); then
  as_owner=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
fi

# Makes $dir usable by commands that are run with "${as_owner[@]}".
hand_over() {
  ((${#as_owner[@]} == 0)) || chown -R nobody: "$dir"
}

# Pids get reused, so a process is known by its pid and its start time.
start_time() {
  local stat fields
  { stat=$(<"/proc/$1/stat"); } 2>/dev/null || return 1
  read -ra fields <<<"${stat##*) }"
  [[ ${fields[0]} != Z ]] && echo "${fields[19]}"
}

alive() { [[ $(start_time "$1") == "$2" ]]; }

# Notes a step of the start in $dir.boot, for a restart to repeat.
remember() { echo "${*@Q}" >>"$dir.boot"; }

# spawn SIGNAL COMMAND...: starts a detached process that SIGNAL will stop.
spawn() {
  local signal=$1
  remember spawn "$@"
  shift
  setsid "$@" </dev/null >>"$dir.log" 2>&1 &
  echo "$! $(start_time $! || echo never) $signal" >>"$dir.pids"
}

all_alive() {
  local pid started
  [[ -s $dir.pids ]] || return 1
  while read -r pid started _; do
    alive "$pid" "$started" || return 1
  done <"$dir.pids"
}

# await COMMAND...: waits until it succeeds, unless the server dies first.
await() {
  local deadline=$((SECONDS + ${TEST_SERVERS_TIMEOUT:-180}))
  remember await "$@"
  until "$@" >/dev/null 2>&1; do
    all_alive || die "the server exited while starting"
    ((SECONDS < deadline)) || die "the server did not start in time; raise TEST_SERVERS_TIMEOUT"
    sleep 0.2
  done
}

logged() { grep -q "$1" "$dir.log"; }

# Postgres's children each lead a group of their own, so a group's signal would miss them.
kill_tree() {
  local child
  kill -s STOP "$1" 2>/dev/null || return 0
  for child in $(pgrep -P "$1"); do kill_tree "$child"; done
  kill -s KILL "$1" 2>/dev/null || true
}

crash_processes() {
  local pid started
  while read -r pid started _; do
    ! alive "$pid" "$started" || kill_tree "$pid"
  done < <(tac "$dir.pids")
}

stop_processes() {
  local pid started signal deadline
  [[ -f $dir.pids ]] || return 0
  while read -r pid started signal; do
    alive "$pid" "$started" || continue
    kill -s "$signal" "$pid" 2>/dev/null || true
    deadline=$((SECONDS + 20))
    while alive "$pid" "$started"; do
      # setsid made it the leader of a group that holds only its descendants.
      ((SECONDS < deadline)) || kill -s KILL -- "-$pid" 2>/dev/null || true
      sleep 0.1
    done
  done < <(tac "$dir.pids")
  rm -f "$dir.pids"
}
