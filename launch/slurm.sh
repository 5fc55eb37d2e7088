#!/usr/bin/env bash
# Submits a training job to Slurm.
#
#   slurm.sh [--port=6379] [--dry-run] [SBATCH_OPTION...] [sweep|benchmark] CONFIG [KEY=VALUE...]
#
# Write each of sbatch's options as one word, as in --nodes=4 --gpus-per-node=8. CTRDIST says where ctrdist is.
set -euo pipefail
script=$(realpath "${BASH_SOURCE[0]}")
# shellcheck source=launch/common.sh
source "$(dirname "$script")/common.sh"

options=()
inside=false
while [[ ${1:-} == -* ]]; do
  case $1 in
    --dry-run) dry_run=true ;;
    --inside) inside=true ;;
    --port=*) port=${1#*=} ;;
    -h | --help) sed -n '2,6s/^# \?//p' "$script"; exit ;;
    *) options+=("$1") ;;
  esac
  shift
done
[[ $# -gt 0 ]] || fail "give a config; see --help"

if ! $inside; then
  [ -n "$ctrdist" ] || begin
  job=$(show exec env "CTRDIST=$ctrdist" bash "$script" --inside "--port=$port" "$@")
  # Two minutes before the time limit, this script alone is told, so that the nodes outlast the last checkpoint.
  submit=(sbatch --job-name=ctrdist --exclusive --requeue --signal=B:TERM@120 "${options[@]}" --wrap "$job")
  if $dry_run; then show "${submit[@]}"; else "${submit[@]}"; fi
  exit
fi

address_of() {
  getent ahostsv4 "$(scontrol show node "$1" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')" | awk 'NR == 1 {print $1}'
}

begin
head=$(address_of "$SLURMD_NODENAME")
step=(srun --nodes=1 --ntasks=1 --overlap --unbuffered)
start_node "${step[@]}" "--nodelist=$SLURMD_NODENAME" "$ctrdist" node --stdin --ip "$head" --port "$port"
wait_for_nodes
for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST" | grep -vxF "$SLURMD_NODENAME"); do
  start_node "${step[@]}" "--nodelist=$node" "$ctrdist" node --stdin --ip "$(address_of "$node")" --join "$head:$port"
done
wait_for_nodes
run_training "$head" "$@"
