"""The process that serves one of the `calls`. It ends with its parent, and takes all that it started with it."""

import json
import os
import pkgutil
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctrdist.cluster.forking import Preload, start_server
from ctrdist.cluster.messages import Failure, Finished, Message, encode
from ctrdist.cluster.processes import end_session, spare_full_collections
from ctrdist.errors import CtrdistError

REQUEST_FILE = "request.json"
_SECONDS_TO_LEAVE = 15
_SERVERS = {
    "survey": "joining:survey",
    "prepare": "preparing:prepare",
    "train": "fitting:fit",
    "predict": "predicting:predict",
    "tune": "tuning:tune",
    "node": "node:serve",
}


@dataclass(frozen=True)
class Call:
    request: dict[str, Any]
    private: Path
    tell: Callable[[Message], None]
    stop: threading.Event
    python: str | None
    """What a private Ray is to run in Python's place."""


def main() -> None:
    spare_full_collections()
    name, private, stop = sys.argv[1], Path(sys.argv[2]), threading.Event()
    # Standard output is kept for messages; whatever Ray prints goes to the log.
    parent, one_at_a_time = os.fdopen(os.dup(sys.stdout.fileno()), "w"), threading.Lock()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def tell(message: Message) -> None:
        with one_at_a_time:
            parent.write(encode(message))
            parent.flush()

    def leave() -> None:
        # A Ray that is still starting may hold the interpreter while it seeks its daemons.
        signal.alarm(_SECONDS_TO_LEAVE)
        end_session(os.getpid())
        shutil.rmtree(private, ignore_errors=True)
        os._exit(0)

    def listen_to_parent() -> None:
        while os.read(sys.stdin.fileno(), 1):
            stop.set()
        leave()

    listener = threading.Thread(target=listen_to_parent, daemon=True)
    listener.start()
    try:
        request, preload = json.loads((private / REQUEST_FILE).read_bytes())
        # First, so that its imports overlap Ray's start. Elsewhere than on Linux, libraries do not survive a fork.
        python = start_server(private, Preload(**preload)) if preload and sys.platform == "linux" else None
        call = Call(request, private, tell, stop, python)
        try:
            tell(Finished(pkgutil.resolve_name(f"ctrdist.cluster.{_SERVERS[name]}")(call)))
        except (CtrdistError, OSError) as error:
            tell(Failure(type(error).__name__ if isinstance(error, CtrdistError) else "ClusterError", str(error)))
    except BaseException:
        traceback.print_exc()
    finally:
        leave()


if __name__ == "__main__":
    main()
