"""Who may use the server: whoever has its key or, if it has none, programs on this machine."""

import ipaddress
import secrets
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi import HTTPException, Request


@dataclass(frozen=True)
class Access:
    key: str = ""
    origins: tuple[str, ...] = ()  # Other sites whose pages may call it.

    def check(self, request: Request, key: object) -> None:
        if self.key:
            given = key.encode(errors="surrogatepass") if isinstance(key, str) else b""
            if not secrets.compare_digest(given, self.key.encode()):
                raise HTTPException(403, "Invalid API key." if key else "An api_key is needed.")
            return
        # Any site can make a browser here post a form, or can point its own name at this machine.
        host, origin = request.headers.get("host", "localhost"), request.headers.get("origin")
        if not _is_local(host):
            raise HTTPException(403, "A server without an API key answers only to localhost.")
        if origin not in (None, f"http://{host}", *self.origins):
            raise HTTPException(403, "Pages of other sites need the server's --allow_origin.")


def _is_local(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
