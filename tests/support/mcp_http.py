"""Servers on the official MCP SDK over loopback HTTP, in a thread: any one, and an authorization server."""

import secrets
import socket
import threading
import time
from contextlib import contextmanager

import httpx2
import uvicorn
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from starlette.responses import Response


class Site:
    def __init__(self, url):
        self.url, self.requests = url, []
        self.answers = []
        """A status and headers for each of the next requests, which the server then never sees."""


@contextmanager
def serving(make_app):
    """`make_app` takes the site's origin."""
    listener = socket.create_server(("127.0.0.1", 0))
    site = Site(f"http://127.0.0.1:{listener.getsockname()[1]}")
    inner = make_app(site.url)

    async def app(scope, receive, send):
        if scope["type"] == "http":
            site.requests.append((scope["path"], {k.decode(): v.decode() for k, v in scope["headers"]}))
            if site.answers and (answer := site.answers.pop(0)):
                return await Response(None, *answer)(scope, receive, send)
        return await inner(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield site
    finally:
        server.should_exit = True
        thread.join()


def browse(url):
    """Follows the redirects of a sign-in, in the background."""

    def follow():
        with httpx2.Client(trust_env=False, verify=False, follow_redirects=True) as client:
            client.get(url)

    threading.Thread(target=follow).start()


class Authority:
    """The SDK's handlers check the client, the redirect URI, PKCE and the resource."""

    def __init__(self, *, registers=True, path="/mcp", scopes=("read",)):
        self.registers, self.path, self.scopes = registers, path, list(scopes)
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.asked, self.issued, self.declines, self.lifetime = [], [], False, 3600
        self.server = None

    def app(self, origin):
        settings = AuthSettings(
            issuer_url=origin,
            resource_server_url=origin + self.path,
            validate_token_resource=True,
            required_scopes=self.scopes,
            client_registration_options=ClientRegistrationOptions(enabled=self.registers),
            revocation_options=RevocationOptions(enabled=True),
        )
        self.server = MCPServer("locked", auth_server_provider=self, auth=settings, log_level="CRITICAL")

        @self.server.tool()
        def whoami(context: Context) -> str:
            return f"You sent {context.request_context.request.headers['authorization']}"

        return self.server.streamable_http_app(streamable_http_path=self.path)

    def preregister(self, client_id, secret, redirect_uri):
        self.clients[client_id] = OAuthClientInformationFull(
            client_id=client_id,
            client_secret=secret,
            redirect_uris=[redirect_uri],
            scope=" ".join(self.scopes),
            token_endpoint_auth_method="client_secret_post",
        )

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        self.asked.append(params)
        if self.declines:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code = secrets.token_hex(16)
        given = params.model_dump(exclude={"state"})
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 600, **given
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self._issue(code)

    async def load_refresh_token(self, client, token):
        return self.refresh.get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        return self._issue(self.refresh.pop(token.token))

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, grant):
        """Lower-case letters alone, so that no detector would take them for keys."""
        access, refresh = ("".join(secrets.choice("aeiostnr") for _ in range(20)) for _ in range(2))
        about = {"client_id": grant.client_id, "scopes": grant.scopes, "resource": grant.resource}
        self.access[access] = AccessToken(token=access, **about)
        self.refresh[refresh] = RefreshToken(token=refresh, **about)
        self.issued += [access, refresh]
        return OAuthToken(
            access_token=access, refresh_token=refresh, expires_in=self.lifetime, scope=" ".join(grant.scopes)
        )
