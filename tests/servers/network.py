"""Several hosts on one machine: each has a network namespace, and temporary and home folders of its own.

Their packets pass through a router in this process, which delays them, counts them, and can cut a host off. The
kernel's own delay, netem, is not on every machine.
"""

import fcntl
import os
import queue
import select
import socket
import struct
import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress

SUBNET = "10.7.0"
DELAY_SECONDS = 0.005  # each way
MTU = 60_000  # so that few packets pass through Python
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000  # from linux/if_tun.h


class Network:
    """Hosts by name. The first is this process's own namespace."""

    def __init__(self, *hosts):
        self.address = {host: f"{SUBNET}.{number}" for number, host in enumerate(hosts, 1)}
        self.bytes_of, self.cut_off = Counter(), set()
        self._device, self._holders, self._delayed = {}, {}, queue.SimpleQueue()
        for host in hosts:
            self._connect(host, is_own=host == hosts[0])
        for work in (self._receive, self._deliver):
            threading.Thread(target=work, daemon=True).start()

    def on(self, host, *command):
        """Return the command that runs another on a host."""
        return (
            "nsenter",
            f"--target={self._holders[host].pid}",
            "--net",
            "--mount",
            "--uts",
            "--wd=/",
            *map(str, command),
        )

    def close(self):
        for holder in self._holders.values():
            holder.communicate()

    def _connect(self, host, is_own):
        self._device[host] = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(self._device[host], TUNSETIFF, struct.pack("16sH22x", host.encode(), IFF_TUN | IFF_NO_PI))
        setup = "sh", "-ec", f"ip address add {self.address[host]}/24 dev {host}; ip link set {host} mtu {MTU} up"
        if not is_own:
            # /mnt is the home folder. The real one may hold the interpreter, so it can't be hidden.
            folders = "mount -t tmpfs none /mnt; mount -t tmpfs none /tmp"
            script = f"hostname {host}; ip link set lo up; {folders}; echo; exec cat"
            command = "unshare", "--net", "--mount", "--uts", "sh", "-ec", script
            holder = self._holders[host] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            holder.stdout.readline()
            subprocess.run(["ip", "link", "set", host, "netns", str(holder.pid)], check=True)
            setup = self.on(host, *setup)
        subprocess.run(setup, check=True)

    def _receive(self):
        host_of = {device: host for host, device in self._device.items()}
        host_at = {socket.inet_aton(address): host for host, address in self.address.items()}
        with suppress(OSError):  # once the hosts are gone
            while True:
                for device in select.select(list(host_of), [], [])[0]:
                    packet = os.read(device, MTU)
                    ends = host_of[device], host_at.get(packet[16:20])
                    if packet[0] >> 4 == 4 and ends[1] and self.cut_off.isdisjoint(ends):
                        self.bytes_of.update(dict.fromkeys(ends, len(packet)))
                        self._delayed.put((time.monotonic() + DELAY_SECONDS, self._device[ends[1]], packet))

    def _deliver(self):
        while True:
            due, device, packet = self._delayed.get()
            time.sleep(max(due - time.monotonic(), 0))
            with suppress(OSError):
                os.write(device, packet)
