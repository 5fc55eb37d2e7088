#!/usr/bin/env bash
# Trains on this machine and others, over SSH.
#
#   ssh.sh --ip THIS_IP --host [LOGIN=]IP [--host ...] [--port 6379] [--cpus N] [--dry-run] [sweep|benchmark] CONFIG [KEY=VALUE...]
#
# LOGIN is what ssh is given, if that is not the IP. SSH_OPTIONS adds options for it, and CTRDIST says where ctrdist is.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

ip=
hosts=()
offered=()
while [[ ${1:-} == -* ]]; do
  case $1 in
    --dry-run) dry_run=true; shift; continue ;;
    --ip) ip=${2:-} ;;
    --host) hosts+=("${2:-}") ;;
    --port) port=${2:-} ;;
    --cpus) offered=(--cpus "${2:-}") ;;
    -h | --help) sed -n '2,6s/^# \?//p' "${BASH_SOURCE[0]}"; exit ;;
    *) fail "unknown option $1; see --help" ;;
  esac
  shift 2 || fail "$1 needs a value"
done
[[ -n $ip && ${#hosts[@]} -gt 0 && $# -gt 0 ]] || fail "give --ip, at least one --host, and a config; see --help"
read -ra options <<<"${SSH_OPTIONS:-}"

begin
start_node "$ctrdist" node --stdin --ip "$ip" --port "$port" "${offered[@]}"
wait_for_nodes
for host in "${hosts[@]}"; do
  address=${host##*=}
  remote=$(show "$ctrdist" node --stdin --ip "${address##*@}" --join "$ip:$port" "${offered[@]}")
  start_node ssh -T -o BatchMode=yes -o ConnectTimeout=20 -o ServerAliveInterval=15 "${options[@]}" -- "${host%=*}" "$remote"
done
wait_for_nodes
run_training "$ip" "$@"
