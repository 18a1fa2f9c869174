"""An S3 server on loopback that answers as real ones sometimes do."""

import threading

import fsspec
import pytest
from helpers import same_bits
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

import spdflow as spd

TENSORS = spd.simulate.tensors((6, 6))


class Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


def error(status, code):
    return Response(f"<Error><Code>{code}</Code><Message>{code}</Message></Error>", status, mimetype="application/xml")


def is_conditional(request):
    return request.method == "PUT" and ("If-Match" in request.headers or "If-None-Match" in request.headers)


class Server:
    """`fault(request, forward)` may give an answer of its own."""

    def __init__(self):
        self.app = DomainDispatcherApplication(create_backend_app)
        self.fault = lambda request, forward: None
        self.written = []

    def __call__(self, environ, start):
        request = Request(environ)
        self.written += [request.path] * (request.method == "PUT")
        answer = self.fault(request, lambda: Response.from_app(self.app, environ))
        return (answer or self.app)(environ, start)


@pytest.fixture
def server(tmp_path, monkeypatch):
    listener = make_server("127.0.0.1", 0, found := Server(), threaded=True, request_handler=Quiet)
    threading.Thread(target=listener.serve_forever, daemon=True).start()
    settings = {
        "ENDPOINT_URL": f"http://127.0.0.1:{listener.port}",
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
    }
    for key, value in (settings | {"DEFAULT_REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{key}", value)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    fsspec.filesystem("s3", use_listings_cache=False).makedirs("faulty", exist_ok=True)
    yield found
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    listener.shutdown()


def test_a_policy_that_allows_one_prefix(server):
    def outside_the_prefix(request, _):
        key = request.path.removeprefix("/faulty").lstrip("/") or request.args.get("prefix", "")
        return None if key.startswith("mine/") else error(403, "AccessDenied")

    server.fault = outside_the_prefix
    spd.save(TENSORS, "s3://faulty/mine/tensors.zarr")
    assert same_bits(spd.open("s3://faulty/mine/tensors.zarr"), TENSORS)


@pytest.mark.parametrize("lands", [False, True], ids=["a conflict", "it lands but answers 500"])
def test_each_conditional_write_fails_once(server, lands):
    seen = set()

    def once(request, forward):
        if not is_conditional(request) or (key := (request.path, request.headers.get("If-Match"))) in seen:
            return None
        seen.add(key)
        forward() if lands else request.get_data()
        return error(500, "InternalError") if lands else error(409, "ConditionalRequestConflict")

    server.fault = once
    spd.save(TENSORS, url := f"s3://faulty/once-{lands}.zarr")
    assert len(seen) == 4
    assert b"consolidated_metadata" in fsspec.filesystem("s3", use_listings_cache=False).cat_file(f"{url}/zarr.json")
    assert same_bits(spd.open(url), TENSORS)


def test_a_server_with_no_conditional_writes_is_refused_before_the_work(server):
    server.fault = lambda request, _: error(501, "NotImplemented") if is_conditional(request) else None
    with pytest.raises(spd.SpdflowError, match="no conditional writes"):
        spd.save(TENSORS, "s3://faulty/never.zarr")
    assert not [path for path in server.written if "/output/" in path]
