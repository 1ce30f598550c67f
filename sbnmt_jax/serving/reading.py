"""From an HTTP request to a message, whether it came as JSON or as a form."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator
from typing import Any
from urllib.parse import parse_qsl

from fastapi import HTTPException, Request
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.formparsers import MultiPartException, MultiPartParser

from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.serving.messages import MAX_TEXTS

JSON, FORM, MULTIPART = FORMS = (
    "application/json",
    "application/x-www-form-urlencoded",
    "multipart/form-data",
)
_PATIENCE = 30  # Seconds for a body. A stalled one would also keep the server from stopping.
_MAX_FIELDS = 4 * MAX_TEXTS
_EXPECTED = {
    "format": "text, since this server translates plain text alone",
    "alternatives": "a whole number from 0",
}


async def body_of(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"The request is over the limit of {limit} bytes. Split it.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_PATIENCE):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except TimeoutError:
        raise HTTPException(408, f"The request did not arrive in {_PATIENCE} seconds.") from None
    return bytes(body)


async def fields_of(request: Request, body: bytes) -> dict[str, Any]:
    """Clients send null or "" for what they leave out, but a text may be empty."""
    form = request.headers.get("content-type", FORM).partition(";")[0].strip().lower()
    if form not in FORMS:
        raise UserError(f"The Content-Type must be one of {', '.join(FORMS)}.")
    try:
        text = body.decode("utf-8-sig")
        fields = from_json(text) if form == JSON else _gathered(await _pairs(request, form, text))
    except UnicodeError:
        raise UserError("The request is not valid UTF-8.") from None
    except (ValueError, MultiPartException) as error:
        raise UserError(f"The request is not valid {form}: {error}") from None
    if not isinstance(fields, dict):
        raise UserError('The request must be a JSON object, such as {"q": "A dog runs.", …}.')
    return {name: x for name, x in fields.items() if x is not None and (x != "" or name == "q")}


def message_of[Message: BaseModel](kind: type[Message], fields: dict[str, Any]) -> Message:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
    if name not in fields:
        raise UserError(f"Invalid request: missing {name} parameter.")
    is_text = kind.model_fields[name].annotation is str
    usual = "a string" if is_text else f"a string, or a list of up to {MAX_TEXTS}"
    raise UserError(f"Invalid request: {name} must be {_EXPECTED.get(name, usual)}.")


async def _pairs(request: Request, form: str, text: str) -> list[tuple[str, Any]]:
    async def stream() -> AsyncGenerator[bytes]:
        yield text.encode()

    # Starlette would read the unescaped letters that curl sends as Latin-1.
    query = request.scope["query_string"].decode() + f"&{text}" * (form == FORM)
    pairs = parse_qsl(query, keep_blank_values=True, errors="strict", max_num_fields=_MAX_FIELDS)
    if form == FORM:
        return pairs
    sizes = {"max_files": 0, "max_fields": _MAX_FIELDS, "max_part_size": 4 * len(text)}
    parts = await MultiPartParser(request.headers, stream(), **sizes).parse()
    return pairs + parts.multi_items()


def _gathered(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A name that is repeated has a list."""
    fields = defaultdict(list)
    for name, value in pairs:
        fields[name].append(value)
    return {name: values if values[1:] else values[0] for name, values in fields.items()}
