"""The read-only monitor page. The head's node runs this module, and it ends with that node."""

import logging
import os
import secrets
import sys
import threading
from pathlib import Path

import flask
from waitress.server import create_server

from kraal._system import files
from kraal._text import as_lines, as_text
from kraal.cluster._overview import overview
from kraal.remote import ClusterError
from kraal.remote._ray.gcs import Head


def make_app(head: Head, key: str) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None, template_folder=".")
    app.jinja_env.filters.update(
        figure=_figure, duration=_duration, points=_points, text=as_text, gist=_gist
    )

    @app.before_request
    def require_key() -> None:
        flask.g.nonce = secrets.token_urlsafe()
        if not secrets.compare_digest(flask.request.args.get("key", "").encode(), key.encode()):
            flask.abort(403, "Open the link that `xparl start` printed, or `xparl status` shows.")

    @app.after_request
    def confine(response: flask.Response) -> flask.Response:
        own = f"'nonce-{flask.g.nonce}'"
        response.headers["Content-Security-Policy"] = (
            f"default-src 'none'; script-src {own}; style-src {own}; connect-src 'self'; "
            "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
        )
        response.headers["Referrer-Policy"] = "no-referrer"
        response.headers["Cache-Control"] = "no-store"
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    @app.get("/")
    def page() -> str:
        try:
            cluster = overview(head)
        except ClusterError as error:
            flask.abort(503, str(error))
        chosen = flask.request.args.get("actor")
        return flask.render_template("monitor.html", cluster=cluster, key=key, chosen=chosen)

    return app


def _figure(value: object) -> str:
    if not isinstance(value, int | float):
        return "-"  # such as a score before the first episode has ended
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _gist(error: str) -> str:
    """An error that quotes an actor's traceback is cut short, since the actor's row has that."""
    lines = as_lines(error)
    return "\n".join(lines if len(lines) <= 4 else [lines[0], "...", lines[-1]])


def _duration(seconds: float) -> str:
    minutes, hours = seconds / 60, seconds / 3600
    if seconds < 120:
        return f"{max(seconds, 0):.0f} s"
    if minutes < 120:
        return f"{minutes:.0f} min"
    return f"{hours:.1f} h" if hours < 48 else f"{hours / 24:,.1f} days"


def _points(curve: list[tuple[int, float]]) -> str:
    """Steps and scores as the points of an SVG line in a square of 100, with high scores on top."""
    last_step = curve[-1][0] or 1
    scores = [score for _, score in curve]
    highest, span = max(scores), max(scores) - min(scores)
    heights = [100 * (highest - score) / span if span else 50 for score in scores]
    return " ".join(
        f"{100 * steps / last_step:.1f},{height:.1f}"
        for (steps, _), height in zip(curve, heights, strict=True)
    )


def _end_with_node() -> None:
    os.read(0, 1)
    os._exit(0)


def main() -> None:
    address, ip, port, link_file = sys.argv[1:]
    threading.Thread(target=_end_with_node, daemon=True).start()
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    key = secrets.token_urlsafe(24)
    head = Head(address)
    server = create_server(make_app(head, key), host=ip, port=int(port), threads=2)
    host = head.ip if ip == "0.0.0.0" else ip
    draft = Path(f"{link_file}.draft")
    draft.write_text(f"http://{host}:{port}/?key={key}")
    files.replace(draft, Path(link_file))
    server.run()


if __name__ == "__main__":
    main()
