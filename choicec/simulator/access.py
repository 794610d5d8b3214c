"""Checks each request's Host, Origin and token, and adds the security headers to responses."""

import ipaddress
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp

_SECURITY_HEADERS = {
    # Plotly writes inline styles.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}


@dataclass(frozen=True)
class AccessPolicy:
    port: int
    host_names: Collection[str]
    allows_any_address: bool = False
    """Whether Host may be any IP address, which DNS rebinding cannot produce."""
    token: str = field(default_factory=lambda: secrets.token_urlsafe(32), repr=False)

    @property
    def cookie_name(self) -> str:
        """Browsers share cookies between ports, so each server needs its own name."""
        return f"choicec_token_{self.port}"

    def is_allowed_host(self, host_header: str) -> bool:
        try:
            name = urlsplit(f"//{host_header}").hostname or ""
            return name in self.host_names or (
                self.allows_any_address and bool(ipaddress.ip_address(name))
            )
        except ValueError:
            return False

    def is_valid_token(self, candidate: str | None) -> bool:
        return secrets.compare_digest((candidate or "").encode(), self.token.encode())


class AccessMiddleware(BaseHTTPMiddleware):
    def __init__(self, app: ASGIApp, policy: AccessPolicy) -> None:
        super().__init__(app)
        self._policy = policy

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        policy, host = self._policy, request.headers.get("host", "")
        has_url_token = policy.is_valid_token(request.query_params.get("token"))
        response: Response
        if not policy.is_allowed_host(host):
            response = PlainTextResponse("The Host header does not name this server.", 403)
        elif request.headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            response = PlainTextResponse("Requests from another origin are refused.", 403)
        elif not (has_url_token or policy.is_valid_token(request.cookies.get(policy.cookie_name))):
            message = "Open the whole URL that `choicec serve` printed, with its token."
            response = PlainTextResponse(message, 403)
        else:
            response = await call_next(request)
            if has_url_token:
                response.set_cookie(
                    policy.cookie_name, policy.token, httponly=True, samesite="strict"
                )
        response.headers.update(_SECURITY_HEADERS)
        return response
