"""The API's error envelope, and the emulator's own errors."""

from collections.abc import Mapping

from ptc_emulator.wire.blocks import Json

# A key that starts with one of these gets a 401, which is how tests ask for one.
INVALID_KEYS = ("invalid", "sk-ant-invalid")

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class ApiError(Exception):
    """An answer other than a message."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        details: Json | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.details = details
        self.headers = headers or {}
        self.conversation: str | None = None  # For the journal, where the request was accepted.

    @property
    def invites_retry(self) -> bool:
        return self.status in (409, 429) or self.status >= 500

    def envelope(self, request_id: str | None) -> Json:
        usual_type = "api_error" if self.status >= 500 else "invalid_request_error"
        error: Json = {"type": _ERROR_TYPES.get(self.status, usual_type), "message": self.message}
        if self.details:
            error["details"] = self.details
        return {"type": "error", "error": error, "request_id": request_id}


class UsageError(ApiError):
    """Something the real API would never say. It sends no 422, and SDKs don't retry one."""

    def __init__(self, message: str, status: int = 422) -> None:
        super().__init__(status, f"ptc-emulator: {message}")


class NotEmulated(UsageError):
    def __init__(self, feature: str) -> None:
        super().__init__(f"{feature} is not emulated. docs/api.md lists what is.")
