"""The routes, and every error in LibreTranslate's form."""

import asyncio
import contextlib
import logging
import traceback
from collections.abc import Coroutine, Iterator
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sbnmt_jax import __version__
from sbnmt_jax.inference.affixes import can_force
from sbnmt_jax.runtime import pages
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.serving import answers, reading
from sbnmt_jax.serving.access import Access
from sbnmt_jax.serving.messages import (
    Detected,
    Error,
    Health,
    Language,
    OneText,
    Translate,
    Translated,
)
from sbnmt_jax.serving.service import Busy, Service
from sbnmt_jax.symbols import L2R, R2L

log = logging.getLogger(__name__)

_POLICY = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"
_ERRORS = {400: "Bad input", 403: "No access", 413: "Too large", 429: "The queue is full"}


class _Picture(Response):
    media_type = "image/svg+xml"


def app_of(service: Service, access: Access, max_bytes: int) -> FastAPI:
    app = FastAPIOffline(redoc_url=None, title="sbnmt-jax", version=__version__)
    app.add_middleware(CORSMiddleware, allow_origins=access.origins, allow_methods=["GET", "POST"])
    app.add_exception_handler(HTTPException, _refusal)
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    page, listed = _page(service, access), answers.listed(*answers.sides(service))

    async def read[Message: BaseModel](kind: type[Message], request: Request) -> Message:
        fields = await reading.fields_of(request, await reading.body_of(request, max_bytes))
        access.check(request, fields.get("api_key"))
        return reading.message_of(kind, fields)

    @app.post("/translate", response_model_exclude_none=True, **_taking(Translate))
    async def translate(request: Request) -> Translated:
        """Translates plain text, sentence by sentence."""
        with _as_statuses():
            asked = await read(Translate, request)
            return await _unless_gone(request, answers.translated(service, asked))

    @app.post("/picture", response_class=_Picture, **_taking(OneText))
    async def picture(request: Request) -> _Picture:
        """Draws the search for the first sentence, as SVG."""
        with _as_statuses():
            asked = await read(OneText, request)
            return _Picture(await _unless_gone(request, service.picture(asked.q)))

    @app.post("/detect", **_taking(OneText))
    async def detect(request: Request) -> list[Detected]:
        """Names a text's language, which need not be the model's."""
        with _as_statuses():
            return [answers.detected((await read(OneText, request)).q)]

    @app.get("/languages")
    async def languages() -> list[Language]:
        return listed

    @app.get("/health", responses={503: {"model": Health}})
    async def health(response: Response) -> Health:
        """Has the status 503 until everything is compiled."""
        response.status_code = 200 if service.is_ready else 503
        return Health(status="ok" if service.is_ready else "compiling")

    @app.get("/", include_in_schema=False)
    async def index() -> HTMLResponse:
        return HTMLResponse(page, headers={"Content-Security-Policy": _POLICY})

    return app


def _page(service: Service, access: Access) -> str:
    source, target = answers.sides(service)
    prefix, suffix = (can_force(service.blueprint, way) for way in (L2R, R2L))
    able = {"prefix": prefix, "suffix": suffix, "picture": service.draws, "key": bool(access.key)}
    return pages.render(__package__, "index.html", source=source, target=target, has=able)


def _taking(kind: type[BaseModel]) -> dict[str, Any]:
    """For OpenAPI. FastAPI cannot itself take one message both as JSON and as a form."""
    forms = dict.fromkeys(reading.FORMS, {"schema": kind.model_json_schema()})
    errors = {"application/json": {"schema": Error.model_json_schema()}}
    return {
        "openapi_extra": {"requestBody": {"required": True, "content": forms}},
        "responses": {n: {"description": said, "content": errors} for n, said in _ERRORS.items()},
    }


async def _unless_gone[T](request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Once the body is read, all that can come from a client is that it has left."""
    working, gone = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, gone], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        gone.cancel()


@contextlib.contextmanager
def _as_statuses() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise HTTPException(400, str(error)) from None
    except Busy:
        raise HTTPException(429, "The queue is full. Try again.", {"Retry-After": "1"}) from None
    except ClientDisconnect:
        raise HTTPException(400, "The client has left.") from None
    except HTTPException:
        raise
    except Exception as error:
        cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        # Without its message, which could quote a user's text.
        where = "".join(traceback.format_tb(cause.__traceback__))
        log.error("A request failed with %s:\n%s", type(cause).__name__, where)
        raise HTTPException(500, "The server failed. Its log says where.") from None


async def _refusal(request: Request, error: Any) -> JSONResponse:
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)
