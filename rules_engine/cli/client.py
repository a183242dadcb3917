"""How commands reach a running server: through the public client."""

from typing import Annotated

import typer

from spanjudge.client import DEFAULT_URL, Client

__all__ = ["DEFAULT_URL", "Client", "UrlOption"]

UrlOption = Annotated[
    str, typer.Option(envvar="SPANJUDGE_URL", help="The server. Its key is SPANJUDGE_API_KEY.")
]
