import base64
import json
import re
import sys
from pathlib import Path

import psutil
import pytest
import yaml
from distributed import Client, Security
from helpers import contents, until, without_sources
from one_node import IMAGE, call, kubernetes

import consensus_dask as cd

PROJECT, MANIFEST = Path(__file__).parents[2], "deploy/kubernetes/job.yaml"
SCHEDULER = "127.0.0.1:8786"  # the pods share the test's network


@pytest.fixture(scope="session")
def n_bsds_images():
    """All of them, since pods are slow to start."""
    return 200


def documented_commands():
    """The lines of each shell block in the manual's section on Kubernetes."""
    section = (PROJECT / "docs/guides/clusters.md").read_text().partition("## Kubernetes")[2].partition("\n## ")[0]
    return [block.splitlines() for block in re.findall(r"```sh\n(.*?)```", section, re.DOTALL)]


def shell(*lines):
    return call("bash", "-euc", "\n".join(lines), timeout=300)


def get(*what):
    return json.loads(call("kubectl", "get", *what, "--output=json"))


def fit_to_the_node(pod):
    """The host's network and Python, in place of a pod network and an image."""
    shared = sorted({"/usr", sys.base_prefix, sys.prefix, str(Path(cd.__file__).parent)})
    pod |= {
        "hostNetwork": True,
        "hostAliases": [{"ip": "127.0.0.1", "hostnames": ["consensus-scheduler"]}],
    }
    pod["volumes"] += [{"name": f"host{n}", "hostPath": {"path": path}} for n, path in enumerate(shared)]
    [container] = pod["containers"]
    container["volumeMounts"] += [
        {"name": f"host{n}", "mountPath": path, "readOnly": True} for n, path in enumerate(shared)
    ]
    container["command"][0] = f"{sys.prefix}/bin/{container['command'][0]}"
    container["resources"]["requests"]["cpu"] = "100m"
    container |= {"image": IMAGE, "imagePullPolicy": "Never"}


def write_inputs(source, s3):
    """The shipped manifest, fitted to the node and with no workers yet, and the file of credentials."""
    shipped = list(yaml.safe_load_all((PROJECT / MANIFEST).read_text()))
    policy, job = json.loads(json.dumps(shipped))  # so that no two share a part
    runner, cluster = job["spec"]["job"]["spec"], job["spec"]["cluster"]["spec"]
    runner["containers"][0]["command"][2:] = [source, "s3://test/pods.zarr"]
    cluster["worker"]["replicas"] = 0  # the job can't end, and take its scheduler away, before the test adds some
    for pod in (runner, cluster["worker"]["spec"], cluster["scheduler"]["spec"]):
        fit_to_the_node(pod)
    Path(MANIFEST).parent.mkdir(parents=True)
    Path(MANIFEST).write_text(yaml.safe_dump_all([policy, job]))
    Path("s3.env").write_text("".join(f"{name}={value}\n" for name, value in s3.environment.items()))
    return policy


def pods_without_their_key():
    events = get("events", "--field-selector=reason=FailedMount")["items"]
    return {event["involvedObject"]["name"] for event in events if '"consensus-tls" not found' in event["message"]}


def dask_listeners():
    """The addresses at which the pods' processes listen."""
    sockets = [socket for socket in psutil.net_connections() if socket.status == "LISTEN" and socket.pid]
    return {socket.laddr for socket in sockets if psutil.Process(socket.pid).uids().real == 65532}


def client_with(key, cert, authority):
    security = Security(tls_ca_file=authority, tls_client_key=key, tls_client_cert=cert, require_encryption=True)
    return Client(f"tls://{SCHEDULER}", security=security, timeout=5)


@pytest.mark.kubernetes
def test_the_documented_job_admits_only_its_key_and_equals_the_local_result(
    s3, bsds, bsds_in_s3, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    _build_image, make_key, (store_credentials, apply, wait, follow), [add_workers] = documented_commands()
    policy = write_inputs(bsds_in_s3, s3)
    with kubernetes(tmp_path):
        shell(store_credentials, apply)
        until(lambda: len(pods_without_their_key()) == 2)
        assert [pod["status"]["phase"] for pod in get("pods")["items"]] == ["Pending"] * 2 and not dask_listeners()

        shell(*make_key, wait)
        assert not list(tmp_path.glob("tls.*"))
        secret = get("secret", "consensus-tls")["data"]
        key, cert = (base64.b64decode(secret[name]).decode() for name in ("tls.key", "tls.crt"))
        until(lambda: any(address.port == 8786 for address in dask_listeners()))
        with pytest.raises(OSError):
            Client(f"tcp://{SCHEDULER}", timeout=5)
        other = Security.temporary()
        with pytest.raises(OSError):  # this client trusts the scheduler, so it is the scheduler that refuses
            client_with(other.tls_client_key, other.tls_client_cert, authority=cert)
        with client_with(key, cert, authority=cert) as client:
            shell(add_workers.replace("16", "2"))
            client.wait_for_workers(2, timeout=120)
            info = client.scheduler_info()
            addresses = [info["address"], *info["workers"], *(worker["nanny"] for worker in info["workers"].values())]
            assert len(addresses) == 5 and all(address.startswith("tls://") for address in addresses)
            exposed = {address.port for address in dask_listeners() if address.ip != "127.0.0.1"}
            assert exposed <= {int(address.rpartition(":")[2]) for address in addresses}
        [(label, value)] = policy["spec"]["podSelector"]["matchLabels"].items()
        assert len(get("pods", f"--selector={label}={value}")["items"]) == 4

        log = shell(follow)
        assert "at tls://" in log and "Fused 200 images" in log and s3.SECRET not in log, log
        until(lambda: get("daskjob", "consensus")["status"]["jobStatus"] == "Successful")
    stored = s3.files.cat(s3.files.find("test/pods.zarr"))
    stored = {path.removeprefix("test/pods.zarr/"): content for path, content in stored.items()}
    assert without_sources(stored) == without_sources(contents(bsds[1]))
