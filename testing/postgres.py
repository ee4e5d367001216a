"""A temporary PostgreSQL server on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import psutil
import psycopg

from testing.processes import find_free_port

# PostgreSQL refuses to run as root.
_USER = "postgres" if hasattr(os, "geteuid") and os.geteuid() == 0 else None


def find_postgres_bin():
    candidates = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return next((Path(path).resolve().parent for path in candidates if path), None)


class Postgres:
    def __init__(self, directory):
        self.data, self.port = directory / "data", find_free_port()
        self._run_program(
            "initdb", "--auth=trust", "--username=privsurv", "--encoding=UTF8", "--no-sync"
        )

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run_program(
            "pg_ctl", "start", "--wait", "--log", self.data / "log", "--options", options
        )

    def crash(self):
        """Stop with no checkpoint, so that the next start must recover."""
        self._run_program("pg_ctl", "stop", "--mode=immediate")

    @contextmanager
    def suspend(self):
        """Suspend every process of the server. The kernel still accepts its connections."""
        postmaster = psutil.Process(int((self.data / "postmaster.pid").read_text().split()[0]))
        postmaster.suspend()
        processes = [postmaster, *postmaster.children()]
        try:
            for process in processes:
                process.suspend()
            yield
        finally:
            for process in reversed(processes):
                process.resume()

    def create_database(self, options=""):
        name = f"d{uuid4().hex}"
        server = f"postgresql://privsurv@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{server}/{name}"

    def _run_program(self, program, *arguments):
        command = [find_postgres_bin() / program, "--pgdata", self.data, *arguments]
        subprocess.run(command, user=_USER, cwd="/", check=True, stdout=subprocess.DEVNULL)


@contextmanager
def run_postgres():
    with tempfile.TemporaryDirectory() as directory:
        if _USER:
            shutil.chown(directory, _USER)
        postgres = Postgres(Path(directory))
        postgres.start()
        try:
            yield postgres
        finally:
            postgres.crash()
