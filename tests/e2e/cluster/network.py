"""How the hosts are wired and named. The switch is a bridge inside the head, with no way out."""

import subprocess
from dataclasses import dataclass

from .host import SYSTEM_PATH, Host

HEAD = "head"


def number(name: str) -> int:
    return 1000 if name == HEAD else int(name.removeprefix("n"))


@dataclass(frozen=True)
class Network:
    interfaces: tuple[str, ...] = ("eth0",)  # given to the nodes in turn
    own_name_is_loopback: bool = False
    docker: bool = False
    ipv6: bool = False

    def address(self, name: str) -> str:
        high, low = divmod(number(name), 256)
        return f"fd00:42::{number(name)}" if self.ipv6 else f"10.42.{high}.{low}"

    def interface(self, name: str) -> str:
        return self.interfaces[(number(name) - 1) % len(self.interfaces)]

    def hosts_file(self, own_name: str, names: list[str]) -> str:
        addresses = {"localhost": "127.0.0.1"} | {name: self.address(name) for name in names}
        if self.own_name_is_loopback:
            addresses[own_name] = "127.0.1.1"
        return "".join(f"{address} {name}\n" for name, address in addresses.items())

    def make_switch(self, head: Host) -> None:
        head.administer(f"ip link add switch address {self._mac(HEAD)} type bridge")
        self._bring_up(head, "switch")

    def plug(self, head: Host, node: Host) -> None:
        if self.docker:
            # Made first, so that it is the first address that a program finds.
            node.administer(
                "ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0"
            )
        interface = self.interface(node.name)
        # Only from outside can the namespaces of both ends be named.
        subprocess.run(
            f"ip link add {node.name} netns {head.pid} type veth"
            f" peer name {interface} address {self._mac(node.name)} netns {node.pid}".split(),
            env={"PATH": SYSTEM_PATH},
            check=True,
        )
        head.administer(f"ip link set {node.name} master switch up")
        self._bring_up(node, interface)

    def unplug(self, head: Host, node: Host) -> None:
        head.administer(f"ip link delete {node.name}")

    def _bring_up(self, host: Host, interface: str) -> None:
        subnet = "64 nodad" if self.ipv6 else "16"
        host.administer(
            f"ip link set lo up; ip link set {interface} up\n"
            f"ip address add {self.address(host.name)}/{subnet} dev {interface}"
        )

    @staticmethod
    def _mac(name: str) -> str:
        """The same after a reboot, so that the neighbours' caches stay right."""
        return "02:00:00:00:" + number(name).to_bytes(2, "big").hex(":")


NETWORKS = {
    "plain": Network(),
    "loopback-names": Network(own_name_is_loopback=True),
    "mixed-interfaces": Network(interfaces=("eth0", "ens5", "enp3s0f1")),
    "docker0": Network(docker=True),
    "ipv6-only": Network(ipv6=True),
}
