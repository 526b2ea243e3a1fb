"""RoCE v2 packets by other means than ours: `icrcs CAPTURE`, `check CAPTURE`, `junk FROM TO`, `ask ...` or `lie ...`."""
import socket
import struct
import sys
import zlib

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap


def ipv6_icrc(packet: bytes) -> bytes:
    """This scapy computes ICRCs for IPv4 only."""
    masked = bytearray(packet[:-4])
    masked[0] |= 0x0F
    for offset in (1, 2, 3, 7, 46, 47, 52):
        masked[offset] = 0xFF
    return struct.pack("<I", zlib.crc32(b"\xff" * 8 + masked))


def icrcs(path: str) -> list:
    frames = [frame for frame in rdpcap(path) if BTH in frame]
    for frame in frames:
        wanted = frame[BTH].compute_icrc(None) if IP in frame else ipv6_icrc(frame[IPv6].original)
        assert frame.original[-4:] == wanted, frame.summary()
    assert len(frames) > 200
    return frames


def check(path: str) -> None:
    frames = icrcs(path)
    assert sum(IPv6 in frame for frame in frames) > 200
    assert sum(IP in frame and frame[IP].id > 0 for frame in frames) > 200, "no batches were sent"


def junk(source: str, target: str) -> None:
    sender = socket.socket(type=socket.SOCK_DGRAM)
    sender.bind((source, 50000))
    around = IP(src=source, dst=target, id=7, flags="DF") / UDP(sport=50000, dport=4791)
    stray = bytes(around / BTH(opcode=4, dqpn=0x11) / b"data")[28:]
    no_mad = bytes(around / BTH(opcode=100, dqpn=1) / bytes.fromhex("8001000000000001") / bytes(256))[28:]
    other_partition = bytes(around / BTH(opcode=100, dqpn=1, pkey=0x8001) / bytes(8))[28:]
    for payload in (b"", bytes(19), no_mad, other_partition, stray[:12] + b"dada" + stray[16:], stray):
        sender.sendto(payload, (target, 4791))


def ask(target: str, mac: str, ttl: str, opcode: str, transaction: str) -> None:
    """Sends QP1 a request to end a connection that does not exist, which is answered all the same."""
    mad = bytes.fromhex("0107020300000000") + struct.pack(">QH", int(transaction), 0x15) + bytes(238)
    headers = bytes.fromhex("8001000000000001") + (b"imm!" if opcode == "101" else b"")
    around = IP(src="198.51.100.1", dst=target, id=7, flags="DF", ttl=int(ttl)) / UDP(sport=50000, dport=4791, chksum=0)
    sender = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    sender.bind(("eth0", 0))
    frame = Ether(src=sender.getsockname()[4].hex(":"), dst=mac) / around / BTH(opcode=int(opcode), dqpn=1)
    sender.send(bytes(frame / (headers + mad)))


def lie(interface: str, target: str, mac: str, *pairs: str) -> None:
    """Sends a packet for each REAL:CLAIMED. Its IP id is the first, and its ICRC is right for the second."""
    sender = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    sender.bind((interface, 0))
    udp = UDP(sport=50000, dport=4791, chksum=0)
    for real, claimed in (map(int, pair.split(":")) for pair in pairs):
        packet = bytes(IP(src="198.51.100.1", dst=target, id=claimed, flags="DF") / udp / BTH(opcode=4, dqpn=0x11))
        around = IP(src="198.51.100.1", dst=target, id=real, flags="DF", proto=17)
        sender.send(bytes(Ether(src=sender.getsockname()[4].hex(":"), dst=mac) / around / packet[20:]))


if __name__ == "__main__":
    {"icrcs": icrcs, "check": check, "junk": junk, "ask": ask, "lie": lie}[sys.argv[1]](*sys.argv[2:])
