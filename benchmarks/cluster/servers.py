"""A scratch Postgres and Temporal on loopback, from the programs on PATH. `scripts/install-servers` provides them."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any, Self

import psycopg


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def program(name: str) -> str:
    if found := shutil.which(name):
        return found
    raise RuntimeError(f"{name} is not on PATH. Run `make test-cluster`, or add what scripts/install-servers prints.")


class Process:
    def __init__(self, command: list[str], log: Path, **options: Any) -> None:
        self.command, self.log, self._options = command, log, options

    def spawn(self) -> None:
        with self.log.open("ab") as log:
            self._logged = log.tell()
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self._options
            )

    def wait_until(self, ready: Callable[[], object]) -> None:
        give_up = time.monotonic() + 120
        while not ready():
            if self.process.poll() is not None or time.monotonic() > give_up:
                self.stop()
                raise RuntimeError(f"{self.command[0]} did not start:\n{self.output()[-2000:]}")
            time.sleep(0.05)

    def output(self) -> str:
        """Since it was last started."""
        return self.log.read_bytes()[self._logged :].decode(errors="replace")

    def stop(self, how: int = signal.SIGKILL) -> int:
        self.process.send_signal(how)
        return self.process.wait()

    def cpu_seconds(self) -> float:
        """With its children, living or ended. Linux only."""
        pid = self.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        stats = [Path(f"/proc/{each}/stat").read_text().rpartition(")")[2].split() for each in (pid, *children)]
        return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")


class _Server(Process):
    def __init__(self) -> None:
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="multiagent-")), free_port()

    def start(self) -> None:
        self.spawn()
        self.wait_until(self.answers)

    def answers(self) -> bool:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)


class Postgres(_Server):
    def __init__(self, *, quick: bool = False) -> None:
        """A `quick` one does not sync, which only a power cut would show, and hashes its password cheaply."""
        super().__init__()
        self.password, self._numbers = secrets.token_hex(12), count()
        options: dict[str, Any] = {"cwd": self.folder}
        (self.folder / "password").write_text(self.password)
        if os.geteuid() == 0:  # Postgres refuses to run as root
            options["user"] = "nobody"
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, "nobody")
        made = (
            f"-D data -U trial -A {'md5' if quick else 'scram-sha-256'} --pwfile password -E UTF8 --no-locale --no-sync"
        )
        subprocess.run([program("initdb"), *made.split()], check=True, stdout=subprocess.DEVNULL, **options)
        command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-N", "200"]
        Process.__init__(self, command + ["-F"] * quick, self.folder / "log", **options)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://trial:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self) -> str:
        """In place of the last one."""
        number = next(self._numbers)
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE IF EXISTS store{number} WITH (FORCE)")
            connection.execute(f"CREATE DATABASE store{number + 1}")
        return self.url(f"store{number + 1}")

    def answers(self) -> bool:
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def stop(self, how: int = signal.SIGQUIT) -> int:
        """By default as in a crash: with no checkpoint, so that the next start recovers from the log."""
        return super().stop(how)


class Temporal(_Server):
    def __init__(self) -> None:
        super().__init__()
        self.address = f"127.0.0.1:{self.port}"
        arguments = f"server start-dev --headless --ip 127.0.0.1 --port {self.port} --db-filename temporal.db"
        arguments += " --dynamic-config-value frontend.enableServerVersionCheck=false"  # it would call its makers
        environment = {"HOME": str(self.folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        command = [program("temporal"), *arguments.split()]
        Process.__init__(self, command, self.folder / "log", cwd=self.folder, env=environment)

    def answers(self) -> bool:
        return self.address in self.output().replace("localhost", "127.0.0.1")
