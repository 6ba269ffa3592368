"""Per-endpoint limits and 429s for FastAPI, Starlette, Flask and Django.

app.add_middleware(paceline.server.asgi.Middleware)

@app.get("/products")
@paceline.server.limit("2/5s")
async def products(): ...
"""

from paceline.server import asgi, wsgi
from paceline.server._decorator import limit
from paceline.server._dependency import depends
from paceline.server._refusal import Refusal
from paceline.server._request import Request
from paceline.server._rule import by_header, by_path

__all__ = ["Refusal", "Request", "asgi", "by_header", "by_path", "depends", "limit", "wsgi"]
