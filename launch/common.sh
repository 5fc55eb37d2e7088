# What ssh.sh and slurm.sh share. Each node reads its token from a pipe that only we hold, and ends when that closes.
# shellcheck shell=bash

ctrdist=${CTRDIST:-$(command -v ctrdist || true)}
dry_run=false
port=6379
pipes=()
pids=()
logs=

fail() {
  echo "error: $*" >&2
  exit 2
}

show() {
  printf '%q ' "$@"
  echo
}

stop_nodes() {
  for pipe in "${pipes[@]}"; do exec {pipe}>&-; done
  for pid in "${pids[@]}"; do wait "$pid" 2>/dev/null || true; done
  rm -rf "$logs"
}

begin() {
  [ -n "$ctrdist" ] || fail "ctrdist is not on the path; set CTRDIST to where it is on every machine"
  if $dry_run; then return; fi
  RAY_AUTH_TOKEN=${RAY_AUTH_TOKEN:-$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')}
  export RAY_AUTH_MODE=token RAY_AUTH_TOKEN
  logs=$(mktemp -d)
  trap stop_nodes EXIT
}

# start_node COMMAND...
start_node() {
  if $dry_run; then
    show "$@"
    return
  fi
  # In a session of its own, so that Ctrl-C reaches only the training, which must save first.
  exec {pipe}> >(exec setsid --wait "$@" >"$logs/${#pids[@]}" 2>&1)
  pipes+=("$pipe")
  pids+=("$!")
  (echo "$RAY_AUTH_TOKEN" >&"$pipe") || true
}

wait_for_nodes() {
  for number in "${!pids[@]}"; do
    until grep -qs '^ready' "$logs/$number"; do
      kill -0 "${pids[number]}" 2>/dev/null || fail "node $number did not start: $(tail -n 3 "$logs/$number")"
      sleep 0.2
    done
  done
}

# run_training HEAD_IP [sweep|benchmark] CONFIG [KEY=VALUE...]
run_training() {
  local verb=(train)
  case $2 in sweep | benchmark) verb=() ;; esac
  local command=("$ctrdist" "${verb[@]}" "${@:2}" "cluster.address=$1:$port")
  if $dry_run; then
    show "${command[@]}"
    return
  fi
  "${command[@]}" &
  local training=$! status=0
  trap 'kill -TERM "$training" 2>/dev/null' INT TERM HUP
  while kill -0 "$training" 2>/dev/null; do wait "$training" || true; done
  wait "$training" || status=$?
  return "$status"
}
