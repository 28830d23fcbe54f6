"""nginx, as the cheapest of upstreams and as a cache."""

import shutil
from collections.abc import Collection
from pathlib import Path

from benchmarks.gateway.payloads import PATHS, STREAM, recorded
from benchmarks.harness.processes import Server, free_port

REPLICAS = ("/a", "/b", "/c")
"""Under these paths the upstream poses as further replicas."""
_FRAME = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 1000; }}
http {{
  access_log off; keepalive_requests 100000000; open_file_cache max=1000;
  client_max_body_size 4m; client_body_buffer_size 2m; client_body_in_single_buffer on;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
  uwsgi_temp_path temp; scgi_temp_path temp;
  {http}
  server {{
    listen 127.0.0.1:{port} backlog=4096;
    location = /health {{ return 200; }}
    {server}
  }}
}}
"""
# Static files refuse POST, so the refusal is turned into the file; the mirror makes nginx read the request.
_ANSWERS = """
    root .;
    rewrite ^/[abc](/.*) $1;
    location = /count { stub_status; }
    location = /nothing { internal; return 204; }
    location /v1/ {
      mirror /nothing; try_files /by-id/$http_x_request_id.json $uri.$form =404;
      error_page 405 =200 /answers$uri;
    }
    location /answers/ { internal; alias ./; }
"""
_CACHE = """
    location /v1/ {
      proxy_pass http://model; proxy_http_version 1.1; proxy_set_header Connection "";
      proxy_cache answers; proxy_cache_methods POST; proxy_cache_valid 200 1h;
      proxy_cache_key "$request_uri|$http_authorization|$request_body";
      proxy_buffer_size 8k; proxy_buffers 32 8k;
      add_header Cache-Result $upstream_cache_status;
    }
"""


def _nginx(folder: Path, cores: Collection[int], http: str, server: str) -> Server:
    port = free_port()
    (folder / "nginx.conf").write_text(_FRAME.format(http=http, port=port, server=server))
    program = shutil.which("nginx") or "/usr/sbin/nginx"
    return Server([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder, port, "/health", cores)


def upstream(folder: Path, cores: Collection[int]) -> Server:
    """Answers at once, with a stream if Accept asks for one, or with by-id/REQUEST-ID.json if it exists."""
    for (api, stream), answer in recorded().items():
        file = folder / f"{PATHS[api][1:]}.{'sse' if stream else 'json'}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(answer)
    forms = f"map $http_accept $form {{ default json; {STREAM} sse; }}"
    return _nginx(folder, cores, f"{forms} types {{ application/json json; {STREAM} sse; }}", _ANSWERS)


def requests_seen(server: Server) -> int:
    """By the upstream, this one included."""
    return int(server.http.get("/count").text.splitlines()[2].split()[2])


def cache(folder: Path, cores: Collection[int], model: Server) -> Server:
    zone = "proxy_cache_path cache keys_zone=answers:64m use_temp_path=off;"
    return _nginx(
        folder, cores, f"{zone} upstream model {{ server 127.0.0.1:{model.port}; keepalive 64; }}", _CACHE
    )
