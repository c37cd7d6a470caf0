"""Real nginx on loopback, for the tests and the benchmark."""

import grp
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

DEPLOYED = Path(__file__).parents[2] / "deploy/nginx.conf"


def find_nginx():
    return shutil.which(os.environ.get("NGINX_BIN") or "nginx")


@contextmanager
def running_nginx(root, workdir, *, directives=None, access_log=True):
    """Serves the folder `root` and gives its URL. The configuration and the logs go in `workdir`.

    The server is the one in deploy/nginx.conf. With `directives`, such as "autoindex on;" or "", it is a
    plain file server that has those instead.
    """
    workdir = Path(workdir).resolve()
    for _ in range(3):  # another process may take the port first
        port = free_port()
        command = configure(root, workdir, port, directives=directives, access_log=access_log)
        with (workdir / "error.log").open("ab") as log:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            if _comes_up(process, workdir / "nginx.pid"):
                yield f"http://127.0.0.1:{port}"
                return
        finally:
            process.terminate()  # a kill would leave its worker running
            process.wait()
    raise RuntimeError(f"nginx did not start:\n{(workdir / 'error.log').read_text()}")


def configure(root, workdir, port, *, directives=None, access_log=True):
    """Writes a whole configuration around the server, and gives the command that runs it."""
    binary = find_nginx()
    if binary is None:
        raise RuntimeError("no nginx: put it on PATH, or set NGINX_BIN")
    if directives is None:
        server = DEPLOYED.read_text()
    else:
        server = f"server {{\n listen 80;\n root /;\n sendfile on;\n {directives}\n}}"
    server = _set(server, "listen", f"127.0.0.1:{port}")
    server = _set(server, "root", f'"{Path(root).resolve()}"')
    # Started by root, the worker would become nobody, who cannot enter a temporary folder.
    user = f"user root {grp.getgrgid(os.getegid()).gr_name};" if os.geteuid() == 0 else ""
    temporary = (f"{kind}_temp_path temp;" for kind in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi"))
    workdir.mkdir(parents=True, exist_ok=True)
    (workdir / "nginx.pid").unlink(missing_ok=True)
    (workdir / "nginx.conf").write_text(f"""
        {user}
        daemon off;
        pid nginx.pid;
        error_log stderr;
        events {{ worker_connections 1024; }}
        http {{
            access_log {"access.log" if access_log else "off"};
            {" ".join(temporary)}
            {server}
        }}
    """)
    return [binary, "-e", "stderr", "-p", str(workdir), "-c", str(workdir / "nginx.conf")]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _set(server, directive, value):
    # `listen` above all must not survive as it is: that would be port 80 on every interface.
    pattern = re.compile(rf"^\s*{directive} .*;$", re.MULTILINE)
    if len(pattern.findall(server)) != 1:
        raise ValueError(f"the server must have exactly one `{directive}`")
    return pattern.sub(lambda _: f"{directive} {value};", server)


def _comes_up(process, pid_file):
    """nginx writes this file once it listens. A connection might reach whoever took the port."""
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        if pid_file.exists():
            return True
        time.sleep(0.01)
    return False
