#!/bin/bash
# What --gpudirect shows programs, and how a lab starts torchrun.
# shellcheck disable=SC2016 # inner shells expand them
# shellcheck source=tests/lib.sh
source "$(dirname "$0")/../lib.sh"
begin_as_typed
unset NCCL_PROTO NCCL_NET_GDR_LEVEL CUDA_MODULE_LOADING UCX_TLS
run=(urnic run --isolate)
PEERMEM=/sys/module/nvidia_peermem/version

check "peermem is there" prints '^urnic' "${run[@]}" --gpudirect -- cat "$PEERMEM"
check "and is not without the option" is '' "${run[@]}" -- sh -c "grep -s urnic $PEERMEM || true"
check "NCCL and CUDA get their defaults, and the user's own stay" is 'SYS LL EAGER' \
    env NCCL_PROTO=LL "${run[@]}" --gpudirect -- printenv NCCL_NET_GDR_LEVEL NCCL_PROTO CUDA_MODULE_LOADING
check "the tools know the devices' names before any program opens them" prints mlx5_0 "${run[@]}" --gpudirect -- urnic stat
check "urnic env has them" prints "NCCL_PROTO='\^LL128'" urnic env --isolate --gpudirect
check "a word that is no address is refused" fails 2 'PCI address of the GPU' run --gpudirect=cuda0 -- true
check "so is an address that has no device" fails 2 'no PCI device 7777:3b:00.0' run --gpudirect=00007777:3B:00.0 -- true

# symbols [LIBRARY]: how many lines of ours a program with that library finds.
symbols() { "${run[@]}" --gpudirect -- sh -c 'LD_PRELOAD="$LD_PRELOAD $0" head -n 9 /proc/kallsyms | grep -c ib_register_peer || true' "${1-}"; }
check "libfabric finds its symbol" is 1 symbols libfabric.so.1
check "other programs get the kernel's list" is 0 symbols

# A machine whose second PCI device is a GPU behind a switch, on NUMA node 1.
SWITCH=/sys/devices/pci0000:30/0000:30:01.0/0000:31:00.0
cat >"$WORK/machine" <<END
#!/bin/sh -e
mount -t tmpfs tmpfs /sys
mkdir -p /sys/bus/pci/devices /sys/class/misc /sys/class/pci_bus /sys/module /sys/devices/virtual
add() { mkdir -p "\$1"; echo "\$2" >"\$1/vendor"; echo "\$3" >"\$1/class"; echo 1 >"\$1/numa_node"; ln -s "\$1" /sys/bus/pci/devices; }
add /sys/devices/pci0000:00/0000:00:02.0 0x10de 0x068000
add $SWITCH/0000:32:08.0/0000:3b:00.0 0x10de 0x030200
exec "\$@"
END
chmod +x "$WORK/machine"
on_machine() { unshare -Urmn "$WORK/machine" "${run[@]}" "$@"; }
DEVICE=/sys/class/infiniband/mlx5_1/device
check "the devices lie on the GPU's switch" is "$SWITCH/7572:00:02.0/7572:02:00.0 1 /sys/class/infiniband" \
    on_machine --gpudirect --devices 2 -- sh -c "realpath $DEVICE; cat $DEVICE/numa_node; realpath $DEVICE/../*/infiniband/*/subsystem"
check "NCCL finds them there by their bus" is "$SWITCH/7572:00:01.0/7572:01:00.0" \
    on_machine --gpudirect -- realpath /sys/class/pci_bus/7572:01/../../7572:01:00.0
check "the switch lists them beside the GPU's port" is '0000:32:08.0 7572:00:01.0' on_machine --gpudirect -- ls "$SWITCH"
check "a GPU without a switch shares its root" is /sys/devices/pci0000:00/7572:00:02.0/7572:02:00.0 \
    on_machine --gpudirect=00:02.0 --devices 2 -- realpath "$DEVICE"

# Any real device can stand for the GPU. The mounted files are read without the preload.
for function in /sys/bus/pci/devices/0000:00:*; do
    [[ -e $function && $(realpath "$function") == /sys/devices/pci0000:00/0000:00:* ]] || continue
    check "a lab's hosts have the same" is "urnic /sys/devices/pci0000:00/7572:00:01.0/7572:01:00.0 rc_verbs,ud_verbs,self,cuda_copy" \
        urnic lab --hosts 2 --gpudirect="${function##*/}" -- urnic on node2 -- env -u LD_PRELOAD \
        sh -c "cut -c -5 $PEERMEM; realpath /sys/class/infiniband/mlx5_0/device; printenv UCX_TLS"
    break
done

cat >"$WORK/torchrun" <<'END'
#!/bin/sh
echo "$(hostname):${PET_NODE_RANK-}/${PET_NNODES-}:${PET_MASTER_ADDR-}:${PET_RDZV_ENDPOINT-}${NCCL_HOSTID-}"
END
chmod +x "$WORK/torchrun"
cp "$WORK/torchrun" "$WORK/python3.12"
starts() { NCCL_HOSTID=same urnic lab --hosts 3 -- "$WORK/$1" "${@:2}" | sort; }
check "torchrun starts on each host" is 'node1:0/3:node1: node2:1/3:node1: node3:2/3:node1:' \
    starts torchrun --nproc-per-node 1 train.py --standalone
check "or on as many as it asks for" is 'node1:0/2:node1:node1 node2:1/2:node1:node1' \
    starts python3.12 -u -m torch.distributed.run --rdzv_backend=c10d -m --nnodes 1:2 train
check "or only where it is" is 'node1:/::' starts torchrun --standalone train.py
too_many() { exits 2 urnic lab --hosts 2 -- "$WORK/torchrun" --nnodes=4 train.py && shows client 'give --hosts 4'; }
check "more nodes than hosts are refused" too_many
check "the first failure ends the others, and gives the status" exits 7 \
    urnic lab --hosts 2 -- urnic on all -- sh -c '[ "$PET_NODE_RANK" = 1 ] && exit 7; exec sleep 500'
finish
