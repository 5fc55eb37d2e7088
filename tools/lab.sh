#!/usr/bin/env bash
# Runs a command on the first of two make-believe machines, which reach each other and nothing else. It needs root.
#
#   lab.sh FOLDER COMMAND...
#
# The command runs at 10.77.0.1, with SSH_OPTIONS for a real sshd at 10.77.0.2, whose network namespace is `second`.
# Both see the same disk, except that each has its own FOLDER/private. Every process ends with the command.
set -euo pipefail
if [ "$$" != 1 ]; then
  exec unshare --net --mount --pid --fork --mount-proc --kill-child bash "$0" "$@"
fi
folder=$(realpath -m "$1")
shift
mount -t tmpfs none /run
mkdir -p /run/sshd /run/keys "$folder/private"
ip netns add second
ip link add first type veth peer name second netns second
ip address add 10.77.0.1/24 dev first
ip -n second address add 10.77.0.2/24 dev second
for link in lo first; do ip link set "$link" up; done
for link in lo second; do ip -n second link set "$link" up; done

for key in host user; do ssh-keygen -q -t ed25519 -N '' -f "/run/keys/$key"; done
echo "10.77.0.2 $(cat /run/keys/host.pub)" >/run/keys/known
export SSH_OPTIONS="-F /dev/null -i /run/keys/user -o UserKnownHostsFile=/run/keys/known"
# shellcheck disable=SC2016
ip netns exec second sh -c 'mount -t tmpfs none "$0" && exec "$@"' "$folder/private" /usr/sbin/sshd -f /dev/null \
  -h /run/keys/host -o AuthorizedKeysFile=/run/keys/user.pub -o StrictModes=no -o ListenAddress=10.77.0.2 \
  -o PasswordAuthentication=no -o UsePAM=yes
"$@" &
wait $!
