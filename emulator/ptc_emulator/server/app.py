"""The FastAPI application."""

from contextlib import suppress
from functools import partial

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ptc_emulator.emulation import Emulation
from ptc_emulator.http import clouds, control, function_model, messages, plan
from ptc_emulator.http.context import api_workspace, key_of
from ptc_emulator.http.guard import OriginGuard
from ptc_emulator.http.responses import error_response
from ptc_emulator.inspector.routes import inspector_routes
from ptc_emulator.wire.errors import ApiError, NotEmulated, UsageError


def create_app(emulation: Emulation) -> FastAPI:
    app = FastAPI(
        # Plain routes: these read their own bodies, to refuse them in the real API's words.
        routes=[
            Route("/v1/messages", messages.create_message, methods=["POST"]),
            Route("/v1/messages/count_tokens", messages.count_tokens, methods=["POST"]),
            *control.ROUTES,
            *function_model.ROUTES,
            *plan.ROUTES,
            *clouds.ROUTES,
            *inspector_routes(emulation),
        ],
        lifespan=lambda _: emulation.running(),
        openapi_url=None,
        redirect_slashes=False,
        # Nothing may leave the machine, whatever OTEL_* variables are set.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.state.emulation = emulation
    app.router.default = partial(_add_resources, app)
    for failure in (ApiError, HTTPException, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(failure, _answer_failure)
    app.add_middleware(clouds.CloudRequests)
    app.add_middleware(OriginGuard, allowed_hosts=emulation.settings.allowed_hosts)
    return app


async def _add_resources(app: FastAPI, scope: Scope, receive: Receive, send: Send) -> None:
    """Add these routes when a request first matches no other: they are slow to build."""
    from ptc_emulator.http import batches, files, models, skills

    for module in (batches, files, models, skills):
        app.include_router(module.router)
    app.router.default = app.router.not_found
    await app.router(scope, receive, send)


async def _answer_failure(request: Request, failure: Exception) -> Response:
    match failure:
        case ApiError():
            error = failure
        case RequestValidationError():
            first = failure.errors()[0]
            error = ApiError(400, f"{first['loc'][-1]}: {first['msg']}")
        case HTTPException(status_code=404):
            error = await _no_such_route(request)
        case HTTPException():
            error = ApiError(failure.status_code, failure.detail)
        case _:
            error = UsageError("the connection closed before the request was complete.", 400)
    return error_response(request, error)


async def _no_such_route(request: Request) -> ApiError:
    path = request.scope["path"]
    with suppress(ApiError):
        if key_of(request):  # An agent's mistake, which belongs in its journal.
            await api_workspace(request)
    if path.startswith(_UNEMULATED_PATHS):
        return NotEmulated(f"{request.method} {path}")
    return UsageError(
        f"nothing is served at {path}. The API is at /v1/messages; check the base URL.", 404
    )


_UNEMULATED_PATHS = tuple(
    f"/v1/{name}"
    for name in (
        "complete", "agents", "sessions", "environments", "vaults", "memory_stores",
        "organizations", "user_profiles",
    )
)  # fmt: skip
