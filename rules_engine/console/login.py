"""Logging in with the API key, and out."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, RedirectResponse

from rules_engine.console.forms import Form
from rules_engine.console.pages import STATIC, local_path, redirect, render
from rules_engine.web.access import LOGIN_COOKIE, LOGIN_SECONDS, Access
from rules_engine.web.parameters import App

router = APIRouter()


@router.get("/login")
async def login_page(request: Request, app: App) -> Response:
    access: Access = request.app.state.access
    form = Form.queried(request)
    if not access.api_key or access.is_logged_in(request.headers, app.runtime.clock()):
        return redirect(local_path(form.text("next")))
    return render(request, "login.html", form=form, resume="", kept=[])


@router.get("/login/style.css")
async def login_style() -> Response:
    return FileResponse(STATIC / "base.css", headers={"Cache-Control": "no-cache"})


@router.post("/login")
async def log_in(request: Request, app: App, resume: str = "") -> Response:
    """With `resume`, the post also holds a form that was sent after its login had ended."""
    access: Access = request.app.state.access
    form = await Form.posted(request)
    if not access.allows({"x-api-key": form.text("key")}, telemetry=False):
        if "key" in form:
            form.errors["key"] = "This is not the server's key."
        return render(
            request, "login.html", 401, form=form, resume=resume, kept=_kept(form) if resume else []
        )
    response = (
        RedirectResponse(local_path(resume), 307) if resume else redirect(local_path(form.text("next")))
    )
    if access.api_key:
        # Behind a proxy that ends TLS, only the browser knows that the page came over HTTPS.
        secure = request.headers.get("origin", str(request.url)).startswith("https:")
        value = access.login(app.runtime.clock())
        response.set_cookie(LOGIN_COOKIE, value, LOGIN_SECONDS, secure=secure, httponly=True, samesite="lax")
    return response


@router.post("/logout")
async def log_out() -> Response:
    response = redirect("/login")
    response.delete_cookie(LOGIN_COOKIE, httponly=True)
    return response


def _kept(form: Form) -> list[tuple[str, str]]:
    """The form's values, but for its secrets, which are never sent back to a browser."""
    if form.drop_secrets():
        form.set("secretsLost", True)
    return [(name, value) for name in form if name != "key" for value in form.all(name)]
