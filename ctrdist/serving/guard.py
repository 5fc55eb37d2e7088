"""What a request must pass before any of it is parsed."""

import ipaddress
import secrets
from urllib.parse import urlsplit

from fastapi import HTTPException, Request


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    def __init__(self, token: str | None, max_body: int) -> None:
        self._token, self._max_body = token, max_body

    def admit(self, request: Request) -> None:
        if self._token:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(
                given.strip().encode("latin-1"), self._token.encode()
            ):
                problem = "the token is missing or wrong; send it as Authorization: Bearer TOKEN"
                raise HTTPException(401, problem, {"WWW-Authenticate": "Bearer"})
        elif not is_loopback(_host_of(request)):  # or any web page could reach it, under a name that points here
            raise HTTPException(403, "without a token, this server answers only to localhost or a loopback address")

    async def body(self, request: Request) -> bytes:
        self.admit(request)
        content, declared = bytearray(), int(request.headers.get("content-length", 0))
        if declared <= self._max_body:
            async for piece in request.stream():
                content += piece
                if len(content) > self._max_body:
                    break
        if max(declared, len(content)) > self._max_body:
            raise HTTPException(413, f"the body is over the limit of {self._max_body:,} bytes; send fewer rows at once")
        return bytes(content)


def _host_of(request: Request) -> str:
    try:
        return urlsplit(f"//{request.headers.get('host', 'localhost')}").hostname or ""
    except ValueError:
        return ""
