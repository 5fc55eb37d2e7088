"""Running commands that start Ray where they can reach nothing, and seeing that they leave nothing behind."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

# A network of its own, with an address and a default route that lead nowhere, so that a stray packet would show.
_PRIVATE_NETWORK = (
    "ip link set lo up && ip link add near type veth peer name far && ip addr add 192.0.2.2/24 dev near"
    " && ip link set near up && ip link set far up && ip route add default via 192.0.2.1"
)


def works(*command):
    return shutil.which(command[0]) is not None and subprocess.run(command, capture_output=True).returncode == 0


ISOLATED = ["unshare", "-rn", "sh", "-c", f'{_PRIVATE_NETWORK} && exec "$@"', "-"]
ISOLATED = ISOLATED if works(*ISOLATED, "true") else []


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [process.cmdline()] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return found


def private_folders(processes):
    return [command[-1] for command in alive(processes) if "ctrdist.cluster.driver" in command]


@contextmanager
def started(*arguments, **options):
    """Yields a running `ctrdist`, and a function that lists its descendants so far. None outlives the block."""
    command, family = [*ISOLATED, sys.executable, "-m", "ctrdist", *map(str, arguments)], set()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, start_new_session=True, **options) as process:

        def descendants():
            with suppress(psutil.Error):
                family.update(psutil.Process(process.pid).children(recursive=True))
            return family

        try:
            yield process, descendants
        finally:
            for each in [process, *descendants()]:
                with suppress(psutil.Error):
                    each.kill()


def to_the_end(*arguments, status=0, **options):
    """The command's JSON and its log, once it has ended and so have all its processes."""
    with started(*arguments, "--json", **options) as (process, descendants):
        log = [line for line in iter(process.stderr.readline, "") if descendants() is not None]
        result = process.stdout.read()
        assert process.wait() == status, "".join(log)
        assert not alive(psutil.wait_procs(descendants(), 5)[1])
    return json.loads(result), "".join(log)
