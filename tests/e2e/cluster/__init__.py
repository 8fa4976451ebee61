"""A real Slurm cluster on one machine, each host in namespaces of its own. Needs root."""

from .host import USER_ID
from .network import NETWORKS
from .slurm import Cluster, Settings, why_unavailable

__all__ = ["NETWORKS", "USER_ID", "Cluster", "Settings", "why_unavailable"]
