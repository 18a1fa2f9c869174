"""A scheduler, two workers and an S3 server, each in a network namespace of its own, with TLS and no shared folder."""

import os
import shutil
import signal
import subprocess
import sys
import time
import uuid

import pytest
from helpers import same_bits, wait_for

import spdflow as spd

pytestmark = pytest.mark.xdist_group("hosts")

HOSTS = {name: f"10.77.0.{n}" for n, name in enumerate(["driver", "scheduler", "s3", "one", "two"], 1)}
SCHEDULER = f"tls://{HOSTS['scheduler']}:8786"
PIPELINE = """
input = {path = "s3://scenes/in.zarr", chunks = 32}
steps = [{name = "smooth", verb = "smooth", window = 5}, {name = "classes", verb = "cluster", k = 4, max_iter = 2}]
outputs = [{step = "smooth", path = "smooth.zarr"}, {step = "classes", path = "classes.zarr"}]
"""


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


class Network:
    """The bridge is in the driver's namespace, so nothing touches the machine's own network."""

    def __init__(self, folder):
        self.folder, self.prefix, self.processes = folder, uuid.uuid4().hex[:8], []
        self.home = folder / "driver"
        self.home.mkdir()

    def build(self):
        hub = "-n", self.prefix + "driver"
        for host, address in HOSTS.items():
            ip("netns", "add", name := self.prefix + host)
            if host == "driver":
                ip(*hub, "link", "add", "eth0", "type", "bridge")
            else:
                ip(*hub, "link", "add", host, "type", "veth", "peer", "eth0", "netns", name)
                ip(*hub, "link", "set", host, "master", "eth0", "up")
            ip("-n", name, "address", "add", f"{address}/24", "dev", "eth0")
            for link in "lo", "eth0":
                ip("-n", name, "link", "set", link, "up")

    def start(self, host, *arguments, **changes):
        tls, certificate = "DASK_DISTRIBUTED__COMM__TLS__", str(self.folder / "both.pem")
        settings = {
            f"{tls}{key}": certificate for key in ("CA_FILE", "SCHEDULER__CERT", "WORKER__CERT", "CLIENT__CERT")
        }
        settings |= {"AWS_ENDPOINT_URL": f"http://{HOSTS['s3']}:9000", "AWS_EC2_METADATA_DISABLED": "true"}
        settings |= {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
        settings |= {"XDG_CACHE_HOME": str(self.home / "cache"), "no_proxy": "*", "NO_PROXY": "*"}
        environment = {key: value for key, value in (os.environ | settings | changes).items() if value}
        hidden = [] if host == "driver" else ["sh", "-c", 'mount -t tmpfs own "$0" && cd "$0" && exec "$@"', self.home]
        command = ["ip", "netns", "exec", self.prefix + host, *hidden, sys.executable, *arguments]
        with (self.folder / f"{host}.log").open("a") as log:
            options = {"cwd": self.home, "env": environment, "stdout": log, "stderr": log, "start_new_session": True}
            self.processes.append(subprocess.Popen(command, **options))
        return self.processes[-1]

    def log(self, host):
        return (self.folder / f"{host}.log").read_text()

    def finish(self, process):
        assert process.wait(240) == 0, self.log("driver")

    def close(self):
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        for host in HOSTS:
            subprocess.run(["ip", "netns", "delete", self.prefix + host], check=False, capture_output=True)


@pytest.fixture
def network(tmp_path):
    if not (shutil.which("ip") and shutil.which("openssl")):
        pytest.skip("Several hosts are simulated with ip and openssl, and one is missing.")
    made = Network(tmp_path)
    try:
        try:
            made.build()
        except subprocess.CalledProcessError as error:
            pytest.skip(f"Network namespaces may not be made here: {error.stderr.decode().strip()}")
        request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=dask -keyout - -days 1"
        (tmp_path / "both.pem").write_bytes(subprocess.run(request.split(), check=True, capture_output=True).stdout)
        yield made
    finally:
        made.close()


def test_the_same_bits_while_a_worker_is_cut_off_or_killed(network):
    home, quiet = network.home, ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    network.start("s3", "-m", "moto.server", "-H", HOSTS["s3"], "-p", "9000")
    network.start("scheduler", "-m", "dask", "scheduler", "--host", SCHEDULER, *quiet)
    _, second = (
        network.start(host, "-m", "dask", "worker", SCHEDULER, "--nthreads", "1", *quiet) for host in ("one", "two")
    )
    (home / "pipeline.toml").write_text(PIPELINE)
    spd.save(spd.covariance(spd.simulate.radar((256, 256), chunks=32), window=3), home / "in.zarr")
    local = spd.run(home / "pipeline.toml", input=home / "in.zarr", output_dir=home / "local")
    wait_for(
        lambda: network.log("scheduler").count("Starting worker compute stream") == 2 and "Running" in network.log("s3")
    )
    upload = "import s3fs; s3 = s3fs.S3FileSystem(); s3.mkdir('scenes'); s3.put('in.zarr', 'scenes/in.zarr', True)"
    network.finish(network.start("driver", "-c", upload))

    def run(name, **changes):
        where = "--output-dir", f"s3://scenes/{name}", "--scheduler", SCHEDULER
        return network.start("driver", "-m", "spdflow", "run", "pipeline.toml", *where, **changes)

    def cut_off():
        ip("-n", network.prefix + "driver", "link", "set", "two", "down")
        time.sleep(6)
        ip("-n", network.prefix + "driver", "link", "set", "two", "up")

    faults = {"calm": lambda: None, "cut": cut_off, "killed": lambda: os.killpg(second.pid, signal.SIGKILL)}
    for name, fault in faults.items():
        driver = run(name)

        def has_written(name=name, driver=driver):
            assert driver.poll() is None, network.log("driver")
            return any(
                line.startswith(HOSTS["two"]) and f"PUT /scenes/{name}/" in line
                for line in network.log("s3").splitlines()
            )

        wait_for(has_written)
        fault()
        network.finish(driver)
    network.finish(network.start("driver", "-c", "import s3fs; s3fs.S3FileSystem().get('scenes', 'back', True)"))
    for name in faults:
        smooth, classes = (spd.open(home / "back" / name / file) for file in ("smooth.zarr", "classes.zarr"))
        assert same_bits(smooth, spd.open(local.outputs[0]))
        assert all(same_bits(classes[key], spd.open(local.outputs[1])[key]) for key in ("labels", "centers"))

    assert run("stranger", DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT="").wait(120) != 0
    assert "No Dask scheduler answers" in network.log("driver")
    assert "stranger/smooth.zarr.partial" not in network.log("s3")
