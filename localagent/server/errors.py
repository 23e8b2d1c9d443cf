"""Failures in the shape that OpenAI's clients read."""

import msgspec
from starlette.responses import Response

from localagent.contracts.errors import ContextOverflowError, LocalAgentError, TemplateError, UsageError
from localagent.contracts.text import encodable
from localagent.contracts.user import User
from localagent.system.crashes import fault_summary

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    429: {"retry-after": "1"},
    # The official clients repeat a failed request twice, which would load a crashing model three times.
    500: {"x-should-retry": "false"},
}


class ApiError(LocalAgentError):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @property
    def body(self) -> bytes:
        kind = _TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        error = {"message": encodable(str(self)), "type": kind, "param": self.param, "code": self.code}
        return msgspec.json.encode({"error": error})

    @property
    def response(self) -> Response:
        return Response(self.body, self.status, _HEADERS.get(self.status), "application/json")


def invalid(param: str | None, message: str) -> ApiError:
    return ApiError(400, "invalid_value", message, param)


def unsupported(param: str, message: str) -> ApiError:
    return ApiError(400, "unsupported_parameter", message, param)


def explain(error: Exception, user: User) -> ApiError:
    """The client's view of `error`. The log gets a failure's kind and place: its text may quote a prompt."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, ContextOverflowError):
        return ApiError(400, "context_length_exceeded", str(error), "messages")
    if isinstance(error, UsageError | TemplateError):
        return invalid(None, str(error))
    if isinstance(error, LocalAgentError):
        user.tell(f"A request failed with {type(error).__name__}. The client was told the cause.")
        return ApiError(500, "engine_error", str(error))
    message = f"A request failed with {fault_summary(error)}. This is a bug."
    user.tell(message)
    return ApiError(500, "internal_error", message)
