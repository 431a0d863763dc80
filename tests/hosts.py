"""Test hosts in namespaces, for the tests and for benchmarks/cluster.py.

Each has its own network, name, processes and storage. They hang on a bridge in one more namespace,
the laptop's, and nothing leads out of that.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import psutil
from support import ROLLYARD, wait_for

UNSHARE = [
    "unshare",
    "--net",
    "--uts",
    "--mount",
    "--pid",
    "--fork",
    "--mount-proc",
    "--kill-child",
]
LAPTOP, S3_PORT = "10.77.0.1", 9000
# As the first process, the shell collects those whose parents have gone. The host ends with its
# input, and so with the process that made it, however that ends.
BOOT = """
set -e
hostname "$1"
mount --bind "$2/$1" "$2"
echo "127.0.0.1 localhost $1" > "$2/hosts"
mount --bind "$2/hosts" /etc/hosts
mount -t tmpfs tmpfs /dev/shm
ip link set lo up
echo up
cat
"""


def unavailable():
    """Why there can be no test hosts here, if there cannot."""
    if missing := [tool for tool in ("ip", "unshare", "nsenter") if not shutil.which(tool)]:
        return f"test hosts need {', '.join(missing)}"
    needs = "ip link add type veth && ip link add type bridge && mount -t tmpfs tmpfs /dev/shm"
    trial = subprocess.run([*UNSHARE, "sh", "-c", needs], capture_output=True, text=True)
    if trial.returncode:
        return f"test hosts need root, network namespaces and veth links ({trial.stderr.strip()})"
    return None


class Host:
    """`disk` is its storage as seen from outside. Inside, that lies over the storage of all."""

    def __init__(self, network, name, address):
        self.network, self.name, self.address = network, name, address
        self.disk = network.folder / name
        self.home = self.disk / f"home-{name}"
        for folder in (self.home, self.disk / "t"):
            folder.mkdir(parents=True, exist_ok=True)
        self.guards = self.disk / "guards"
        self.guards.mkdir(mode=0o700, exist_ok=True)
        boot = [*UNSHARE, "sh", "-c", BOOT, "boot", name, network.folder]
        self._outer = subprocess.Popen(boot, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, cwd="/")
        with self._outer.stdout:
            assert self._outer.stdout.readline() == b"up\n"
        (self._init,) = psutil.Process(self._outer.pid).children()
        self.pid = self._init.pid
        self.env = {key: os.environ[key] for key in ("PATH", "PYTHONPATH") if key in os.environ} | {
            "HOME": str(network.folder / self.home.name),
            "TMPDIR": str(network.folder / "t"),
            "ROLLYARD_RUNTIME_DIR": str(network.folder / "guards"),
            "AWS_ENDPOINT_URL": f"http://{LAPTOP}:{S3_PORT}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
        }

    def _entering(self, words):
        inside = ["sh", "-c", 'cd && exec "$@"', "sh", *map(str, words)]
        return ["nsenter", "-t", str(self.pid), "--net", "--uts", "--mount", "--pid", *inside]

    def run(self, *words, env=None, **options):
        options = {"capture_output": True, "text": True} | options
        return subprocess.run(self._entering(words), env=self.env | (env or {}), **options)

    def start(self, *words):
        """Leave a program running until the host ends."""
        self.run(
            "sh", "-c", 'setsid -f "$@" </dev/null >>started.log 2>&1', "sh", *words, check=True
        )

    def attempt(self, *arguments, **options):
        return self.run(*ROLLYARD, *arguments, **options)

    def rollyard(self, *arguments, **options):
        done = self.attempt(*arguments, "--json", **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def ip(self, *lines):
        command = ["nsenter", "-t", str(self.pid), "--net", "ip", "-batch", "-"]
        subprocess.run(command, input="\n".join(lines), text=True, check=True)

    def processes(self):
        """Those that were started on it, and have not ended."""
        found = []
        for process in self._init.children(recursive=True):
            with suppress(psutil.Error):
                if process.name() != "cat" and process.status() != "zombie":
                    found.append(process)
        return found

    def signal_all(self, number):
        for process in self.processes():
            with suppress(psutil.Error):
                process.send_signal(number)

    def freeze(self):
        self.signal_all(signal.SIGSTOP)

    def thaw(self):
        self.signal_all(signal.SIGCONT)

    def cut(self):
        self.network.laptop.ip(f"link set to-{self.name} down")

    def mend(self):
        self.network.laptop.ip(f"link set to-{self.name} up")

    def delay(self, milliseconds):
        """Delay each direction of this host's link. It needs vde_switch and wirefilter."""
        laptop = self.network.laptop
        laptop.ip(
            "tuntap add near mode tap",
            "tuntap add far mode tap",
            "link add slow type bridge",
            "link set near master slow up",
            "link set far master lab up",
            "link set slow up",
        )
        laptop.start("vde_switch", "--daemon", "--hub", "--tap", "near", "--sock", "hub")
        wait_for((laptop.home / "hub/ctl").exists)
        laptop.start(
            "sh", "-c", f"sleep infinity | wirefilter -v $PWD/hub:tap://far -d {milliseconds}"
        )
        wait_for(lambda: "NO-CARRIER" not in laptop.run("ip", "link", "show", "far").stdout)
        laptop.ip(f"link set to-{self.name} master slow")

    def stray_packets(self):
        """How many it has sent to addresses beyond the test hosts. They end on a dead link."""
        if self.alive:
            lines = map(str.split, Path(f"/proc/{self.pid}/net/dev").read_text().splitlines())
            self._strays = next(int(words[10]) for words in lines if words[0] == "stray:")
        return self._strays

    @property
    def alive(self):
        return self._outer.poll() is None

    def kill(self):
        """As when the power fails: nothing gets to say goodbye."""
        if self.alive:
            if self is not self.network.laptop:
                self.cut()
                self.stray_packets()
            self._init.kill()
            self._outer.wait()
            self._outer.stdin.close()


class Network(ExitStack):
    def __init__(self):
        super().__init__()
        # Ray's sockets need short paths.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="h", dir="/tmp")))
        self.hosts = []
        self.laptop = self._boot("laptop")
        self.laptop.ip(
            "link add lab type bridge", f"addr add {LAPTOP}/24 dev lab", "link set lab up"
        )

    def _boot(self, name, address=None):
        self.hosts.append(host := Host(self, name, address or f"10.77.0.{len(self.hosts) + 1}"))
        self.callback(host.kill)
        return host

    def host(self, name, address=None):
        host = self._boot(name, address)
        # A host that takes over an address takes over its entries in the neighbours' tables too.
        card = f"02:00:00:00:00:{int(host.address.rpartition('.')[2]):02x}"
        self.laptop.ip(
            f"link add to-{name} type veth peer name eth0 address {card} netns {host.pid}",
            f"link set to-{name} master lab up",
        )
        host.ip(
            f"addr add {host.address}/24 dev eth0",
            "link set eth0 up",
            "link add stray type veth peer name nowhere",
            "link set stray arp off addrgenmode none",
            "link set nowhere up",
            "link set stray up",
            "route add default dev stray",
        )
        return host

    def start_s3(self):
        """moto's server on the laptop, with the bucket `runs`."""
        self.laptop.start(sys.executable, "-m", "moto.server", "-H", LAPTOP, "-p", S3_PORT)
        put = "import sys, urllib.request as u; u.urlopen(u.Request(sys.argv[1], method='PUT'))"
        url = f"http://{LAPTOP}:{S3_PORT}/runs"
        wait_for(lambda: not self.laptop.run(sys.executable, "-c", put, url).returncode, 120)


def give_token(head, *hosts):
    for host in hosts:
        shutil.copytree(head.home / ".ray", host.home / ".ray", dirs_exist_ok=True)
