"""Serving a model until the process is told to stop."""

import gc
import socket
from contextlib import suppress

import uvicorn
from pydantic import ByteSize, PositiveInt

from ctrdist.api.models import FileName, Model
from ctrdist.api.runs import load
from ctrdist.config import Settings, validate
from ctrdist.errors import ConfigError, DataError, explained
from ctrdist.progress import Note, Progress, silent
from ctrdist.serving.app import create_app
from ctrdist.serving.guard import is_loopback

_SHORTEST_TOKEN = 16
_SECONDS_TO_FINISH = 30
_SECONDS_IDLE = 75  # longer than load balancers keep a connection, or they would send requests into closed ones


class _Limits(Settings):
    max_rows: PositiveInt
    max_body: ByteSize


def serve(
    model: Model | FileName,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    max_rows: int = 10_000,
    max_body: int | str = "16MB",
    device: str | None = None,
    progress: Progress = silent,
) -> None:
    """With a `token`, requests must bear it. Without one, only a loopback `host` is allowed."""
    limits = validate(_Limits, {"max_rows": max_rows, "max_body": max_body})
    if token is None and not is_loopback(host):
        raise ConfigError(f"other machines could reach {host or 'that host'}, so it needs a token; set CTRDIST_TOKEN")
    if token is not None and len(token := token.strip()) < _SHORTEST_TOKEN:
        raise ConfigError(f"the token needs at least {_SHORTEST_TOKEN} characters; openssl rand -hex 32 makes one")
    if isinstance(model, Model) and device:
        raise ConfigError("a loaded model already has its device; give device to load")
    loaded = model if isinstance(model, Model) else load(model, device=device)
    app = create_app(loaded, token, limits.max_rows, limits.max_body)
    with suppress(DataError):  # loads the kernels, so that the first request is as quick as any
        loaded.predict([dict.fromkeys(loaded.predictor.parser.wanted.required)])
    with explained(ConfigError, f"cannot listen on {host}, port {port}", "; see --host and --port"):
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    with listener:
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        gc.freeze()  # or each full collection would walk all of torch, and hold up a request
        progress(Note(f"Serving {loaded.path} at {address}, with its OpenAPI page at {address}/docs"))
        config = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            timeout_keep_alive=_SECONDS_IDLE,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        uvicorn.Server(config).run([listener])
