"""The operators' console: static files that hold no data, and HTML fragments that only an operator can fetch."""

from fastapi import APIRouter

from multiagent.service.console import assets, fragments

router = APIRouter(include_in_schema=False)
router.include_router(assets.router)
router.include_router(fragments.router)
