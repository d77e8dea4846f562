import json
import sys
from pathlib import Path

import pytest
import yaml
from helpers import contents, until, without_sources
from one_node import IMAGE, call, kubernetes

import consensus_dask as cd

MANIFEST = Path(__file__).parents[2] / "deploy/kubernetes/job.yaml"


def fit_to_the_node(pod):
    """The host's network and Python, in place of a pod network and an image."""
    shared = sorted({"/usr", sys.base_prefix, sys.prefix, str(Path(cd.__file__).parent)})
    pod |= {
        "hostNetwork": True,
        "hostAliases": [{"ip": "127.0.0.1", "hostnames": ["consensus-scheduler.default.svc.cluster.local"]}],
    }
    pod["volumes"] += [{"name": f"host{n}", "hostPath": {"path": path}} for n, path in enumerate(shared)]
    [container] = pod["containers"]
    container["volumeMounts"] += [
        {"name": f"host{n}", "mountPath": path, "readOnly": True} for n, path in enumerate(shared)
    ]
    container["command"][0] = f"{sys.prefix}/bin/{container['command'][0]}"
    container["resources"]["requests"]["cpu"] = "100m"
    container |= {"image": IMAGE, "imagePullPolicy": "Never"}


@pytest.mark.kubernetes
def test_the_shipped_job_equals_the_local_result(s3, bsds, bsds_in_s3, tmp_path):
    policy, job = json.loads(json.dumps(list(yaml.safe_load_all(MANIFEST.read_text()))))  # so that no two share a part
    runner, cluster = job["spec"]["job"]["spec"], job["spec"]["cluster"]["spec"]
    runner["containers"][0]["command"][2:] = [bsds_in_s3, "s3://test/pods.zarr"]
    cluster["worker"]["replicas"] = 2
    for pod in (runner, cluster["worker"]["spec"], cluster["scheduler"]["spec"]):
        fit_to_the_node(pod)
    with kubernetes(tmp_path):
        call(
            "kubectl",
            "create",
            "secret",
            "generic",
            "consensus-s3",
            *(f"--from-literal={k}={v}" for k, v in s3.environment.items()),
        )
        call("kubectl", "apply", "--filename=-", input=yaml.safe_dump_all([policy, job]))
        [(label, value)] = policy["spec"]["podSelector"]["matchLabels"].items()
        until(lambda: len(call("kubectl", "get", "pods", f"--selector={label}={value}", "--output=name").split()) == 4)
        status = "kubectl", "get", "daskjob", "consensus", "--output=jsonpath={.status.jobStatus}"
        until(lambda: call(*status) in ("Successful", "Failed"), 300)
        said = "".join(path.read_text() for path in Path("/var/log/pods").glob("*/job/*.log"))
        assert call(*status) == "Successful" and "Fused 200 images" in said and s3.SECRET not in said, said
    stored = s3.files.cat(s3.files.find("test/pods.zarr"))
    stored = {path.removeprefix("test/pods.zarr/"): content for path, content in stored.items()}
    assert without_sources(stored) == without_sources(contents(bsds[1]))
