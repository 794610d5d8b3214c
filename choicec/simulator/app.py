"""The ASGI application: static files, and a JSON endpoint for each operation of the page."""

import asyncio
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from choicec.dsl.diagnostics import SpecError
from choicec.simulator import state
from choicec.simulator.access import AccessMiddleware, AccessPolicy
from choicec.simulator.curves import PriceCurve
from choicec.simulator.recommendations import build_optimal_edits
from choicec.simulator.scenario import format_diagnostic
from choicec.simulator.scenario_store import ScenarioStore
from choicec.simulator.service import Simulator

MAX_REQUEST_BYTES = 1_000_000
_STATIC_DIRECTORY = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_XLSX_MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


class _RecordResponse(JSONResponse):
    def render(self, content: Any) -> bytes:
        return to_json(content, inf_nan_mode="null")


class _Endpoints:
    def __init__(self, simulator: Simulator, store: ScenarioStore) -> None:
        self._simulator, self._store = simulator, store
        self._evaluation_lock = asyncio.Lock()
        """Evaluations share caches, so they run one at a time, in the order of arrival."""
        self._optimization_lock = asyncio.Lock()
        """A search may take minutes, and must not delay another browser's edits."""

    async def _run_evaluation[T](self, function: Callable[..., T], *arguments: object) -> T:
        async with self._evaluation_lock:
            return await run_in_threadpool(function, *arguments)

    async def describe_fit(self, _: Request) -> Response:
        return _RecordResponse(await self._run_evaluation(self._simulator.describe_fit))

    async def describe_view(self, request: Request) -> Response:
        view = await _parse_body(request, state.View)
        return _RecordResponse(await self._run_evaluation(self._simulator.describe_view, view))

    async def evaluate_state(self, request: Request) -> Response:
        body = await _parse_body(request, state.ScenarioState)
        return _RecordResponse(await self._run_evaluation(self._simulator.evaluate_state, body))

    async def compute_curve(self, request: Request) -> Response:
        body, points = await _parse_body(request, state.CurveRequest), []
        scenario = await self._run_evaluation(self._simulator.build_scenario, body.state)
        curve = await self._run_evaluation(PriceCurve, scenario, body.product)
        for price in curve.prices:
            if await request.is_disconnected():
                break
            points.append(await self._run_evaluation(curve.compute_point, price))
        return _RecordResponse(curve.to_record() | {"points": points})

    async def run_optimize(self, request: Request) -> Response:
        body = await _parse_body(request, state.OptimizeRequest)
        baseline = await self._run_evaluation(self._simulator.get_baseline, body.state.view)
        async with self._optimization_lock:
            result = await run_in_threadpool(build_optimal_edits, baseline, body.name)
        return _RecordResponse(result)

    async def list_scenarios(self, _: Request) -> Response:
        return _RecordResponse(await run_in_threadpool(self._store.read_scenarios))

    async def save_scenario(self, request: Request) -> Response:
        body = await _parse_body(request, state.SaveRequest)
        scenario = state.NamedScenario(name=body.name, state=body.state)
        if not await run_in_threadpool(self._store.save_scenario, scenario, body.overwrite):
            return _RecordResponse({"error": f"There is already a scenario `{body.name}`."}, 409)
        return await self.list_scenarios(request)

    async def delete_scenario(self, request: Request) -> Response:
        body = await _parse_body(request, state.DeleteRequest)
        await run_in_threadpool(self._store.delete_scenario, body.name)
        return await self.list_scenarios(request)

    async def export_spec(self, request: Request) -> Response:
        body = await _parse_body(request, state.NamedScenario)
        return PlainTextResponse(await self._run_evaluation(self._simulator.export_spec, body))

    async def export_workbook(self, request: Request) -> Response:
        body = await _parse_body(request, state.ScenarioList)
        workbook = await self._run_evaluation(self._simulator.export_workbook, body)
        return Response(workbook, media_type=_XLSX_MEDIA_TYPE)


def create_app(simulator: Simulator, store: ScenarioStore, policy: AccessPolicy) -> Starlette:
    endpoints = _Endpoints(simulator, store)
    # Each file has its own route, so no part of a URL reaches the file system.
    paths = {
        f"/static/{x.name}": x for x in _STATIC_DIRECTORY.iterdir() if x.suffix in _MEDIA_TYPES
    }
    paths["/"] = _STATIC_DIRECTORY / "index.html"
    paths["/static/plotly.min.js"] = Path(str(files("plotly") / "package_data" / "plotly.min.js"))
    post_endpoints = {
        "/api/view": endpoints.describe_view,
        "/api/evaluate": endpoints.evaluate_state,
        "/api/curve": endpoints.compute_curve,
        "/api/optimize": endpoints.run_optimize,
        "/api/scenarios/save": endpoints.save_scenario,
        "/api/scenarios/delete": endpoints.delete_scenario,
        "/api/export/choice": endpoints.export_spec,
        "/api/export/xlsx": endpoints.export_workbook,
    }
    return Starlette(
        routes=[
            *(Route(url, partial(_send_file, path)) for url, path in paths.items()),
            Route("/api/fit", endpoints.describe_fit),
            Route("/api/scenarios", endpoints.list_scenarios),
            *(Route(url, endpoint, methods=["POST"]) for url, endpoint in post_endpoints.items()),
        ],
        middleware=[
            Middleware(AccessMiddleware, policy=policy),
            Middleware(RequestBodyLimitMiddleware, max_body_size=MAX_REQUEST_BYTES),
        ],
        exception_handlers={SpecError: _send_spec_error, ValidationError: _send_validation_error},
    )


async def _parse_body[T: state.Record](request: Request, model: type[T]) -> T:
    return model.model_validate_json(await request.body())


async def _send_file(path: Path, _: Request) -> Response:
    return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix])


async def _send_spec_error(_: Request, failure: Exception) -> Response:
    assert isinstance(failure, SpecError)
    return _RecordResponse({"error": format_diagnostic(failure.diagnostics[0])}, 422)


async def _send_validation_error(_: Request, failure: Exception) -> Response:
    assert isinstance(failure, ValidationError)
    error = failure.errors()[0]
    location = ".".join(map(str, error["loc"])) or "body"
    return _RecordResponse({"error": f"Invalid request at `{location}`: {error['msg']}."}, 400)
