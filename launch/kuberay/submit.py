#!/usr/bin/env python3
"""Submits a training job to Kubernetes as a KubeRay RayJob. It needs only Python and kubectl."""

import argparse
import json
import shlex
import subprocess
import sys
from typing import Any


def pod(options: argparse.Namespace, resources: dict[str, Any]) -> dict[str, Any]:
    container = {
        "name": "ray",
        "image": options.image,
        "resources": {"requests": resources, "limits": resources},
        "volumeMounts": [{"name": "shared", "mountPath": "/shared"}, {"name": "cache", "mountPath": "/cache"}],
    }
    volumes = [
        {"name": "shared", "persistentVolumeClaim": {"claimName": options.claim}},
        {"name": "cache", "emptyDir": {}},
    ]
    return {"spec": {"containers": [container], "volumes": volumes, "securityContext": {"fsGroup": 1000}}}


def ray_job(options: argparse.Namespace) -> dict[str, Any]:
    workers = options.nodes * options.gpus_per_node
    settings = ["cluster.address=auto", f"cluster.workers={workers}", "cluster.device=cuda", "data.cache=/cache"]
    own_address = {"node-ip-address": "$POD_IP", "disable-usage-stats": "true"}
    head = pod(options, {"cpu": options.cpus, "memory": options.memory})
    worker = pod(options, {"cpu": options.cpus, "memory": options.memory, "nvidia.com/gpu": options.gpus_per_node})
    for each in (head, worker):
        each["spec"]["containers"][0]["env"] = [
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
        ]
    group = {"groupName": "gpus", "rayStartParams": own_address, "template": worker}
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        "metadata": {"generateName": "ctrdist-"},
        "spec": {
            "entrypoint": shlex.join(["ctrdist", "train", options.config, *settings, *options.overrides]),
            "shutdownAfterJobFinishes": True,
            "backoffLimit": 2,  # a new cluster, which goes on from the last checkpoint
            "rayClusterSpec": {
                "rayVersion": "2.61.0",
                "authOptions": {"mode": "token"},
                "headGroupSpec": {"rayStartParams": own_address | {"num-cpus": "0"}, "template": head},
                "workerGroupSpecs": [group | dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), options.nodes)],
            },
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "config", help="its path in the pods, where the volume is /shared; its output must lie there too"
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--image", required=True, help="built from the Dockerfile beside this script")
    parser.add_argument("--claim", required=True, help="a ReadWriteMany persistent volume claim")
    parser.add_argument("--nodes", type=int, default=2)
    parser.add_argument("--gpus-per-node", type=int, default=8)
    parser.add_argument("--cpus", type=int, default=32, help="for each pod")
    parser.add_argument("--memory", default="256Gi", help="for each pod")
    parser.add_argument("--dry-run", action="store_true", help="print the RayJob")
    options = parser.parse_args()
    manifest = json.dumps(ray_job(options), indent=2)
    if options.dry_run:
        print(manifest)
    else:
        sys.exit(subprocess.run(["kubectl", "create", "-f", "-"], input=manifest, text=True, check=False).returncode)


if __name__ == "__main__":
    main()
