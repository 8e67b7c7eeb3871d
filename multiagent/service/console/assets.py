"""The console's page, scripts and styles."""

from pathlib import Path

from fastapi import APIRouter, Response
from starlette.exceptions import HTTPException

from multiagent.views.html import TEMPLATES

TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
FILES = {file.name: file for file in (*Path(__file__).with_name("static").iterdir(), TEMPLATES / "shared.css")}
HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
    " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'; trusted-types fragments",
    "referrer-policy": "no-referrer",
}

router = APIRouter(prefix="/console")


@router.get("/")
async def page() -> Response:
    return await asset("index.html")


@router.get("/{name}")
async def asset(name: str) -> Response:
    if name not in FILES:
        raise HTTPException(404, "the console has no such file")
    return Response(FILES[name].read_bytes(), headers=HEADERS, media_type=TYPES[FILES[name].suffix])
