"""The socket, which is opened before the model so that a wrong address is refused at once."""

import ipaddress
import os
import socket

from sbnmt_jax.runtime.errors import UserError

KEY = "SBNMT_API_KEY"


def listen(host: str, port: int, has_key: bool) -> socket.socket:
    if not 0 <= port < 2**16:
        raise UserError(f"--port must be from 0 to 65535, not {port}.")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (socket.gaierror, UnicodeError) as error:
        raise UserError(f"--host={host} is no address or name of this machine.") from error
    if not (has_key or ipaddress.ip_address(address[0]).is_loopback):
        raise UserError(f"Other machines can reach {host}, so set {KEY} to a secret for clients.")
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise UserError(f"{host}, port {port}: {reason}. Give another --port or --host.") from error
    # Otherwise an answer's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
