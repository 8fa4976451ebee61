"""The tests' Slurm cluster, by hand. As root, with PYTHONPATH=tests/e2e:

python3 -m cluster /tmp/c up &        it lasts as long as this command
python3 -m cluster /tmp/c run head srun -N4 hostname
python3 -m cluster /tmp/c kill n2
python3 -m cluster /tmp/c boot n2
"""

import argparse
import contextlib
import os
import signal
import sys
from pathlib import Path

from . import NETWORKS, Cluster, Settings, why_unavailable


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "cluster", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=lambda text: Path(text).resolve())
    verbs = parser.add_subparsers(dest="verb", required=True)
    up = verbs.add_parser("up", help="start a cluster in a new directory")
    for count in ("nodes", "cpus", "gpus"):
        up.add_argument(f"--{count}", type=int, default=getattr(Settings, count))
    up.add_argument("--network", choices=NETWORKS, default=Settings.network)
    up.add_argument("--conf", action="append", default=[], help="a line for slurm.conf")
    up.add_argument("--plugstack", action="append", default=[], help="a line for plugstack.conf")
    up.add_argument(
        "--share", action="append", default=["."], help="a directory for all hosts, besides ."
    )
    run = verbs.add_parser("run", help="run a command on head, n1, n2... as an ordinary user")
    run.add_argument("--root", action="store_true", help="as root instead")
    run.add_argument("host")
    run.add_argument("command", nargs=argparse.REMAINDER)
    verbs.add_parser("kill", help="cut a node's power").add_argument("node")
    verbs.add_parser("boot", help="start it again").add_argument("node")
    return parser.parse_args()


def stay_up(arguments: argparse.Namespace) -> None:
    settings = Settings(
        nodes=arguments.nodes,
        cpus=arguments.cpus,
        gpus=arguments.gpus,
        network=arguments.network,
        slurm_conf=arguments.conf,
        plugstack=arguments.plugstack,
        shared=[os.path.realpath(path) for path in arguments.share],
    )
    arguments.directory.mkdir()
    with contextlib.suppress(KeyboardInterrupt), Cluster.up(arguments.directory, settings):
        print("up", flush=True)
        signal.pause()


def main() -> None:
    arguments = parse_arguments()
    if reason := why_unavailable():
        sys.exit(reason)
    if arguments.verb == "up":
        stay_up(arguments)
    elif arguments.verb == "kill":
        Cluster(arguments.directory).kill_node(arguments.node)
    elif arguments.verb == "boot":
        Cluster(arguments.directory).boot_node(arguments.node)
    else:
        host = Cluster(arguments.directory).hosts[arguments.host]
        argv = host.prefix(Path.cwd(), root=arguments.root) + (arguments.command or ["bash"])
        os.execvp(argv[0], argv)


try:
    main()
except (OSError, RuntimeError) as error:
    sys.exit(f"cluster: {error}")
