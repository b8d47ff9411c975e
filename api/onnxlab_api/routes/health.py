from fastapi import APIRouter

import onnxlab

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def health() -> dict[str, str]:
    return {"status": "ok", "version": onnxlab.__version__}
